#include "core/data/token_source.h"

#include <algorithm>
#include <cstring>

namespace mini {

TokenSource::TokenSource(std::string path, int64_t window, RecordOrder order)
    : file_(std::move(path)), window_(window), order_(order) {
  if (file_.size() > window) return;
  throw Error({.code = Code::config_invalid,
               .message = cat(file_.path(), " holds ", counted(file_.size(), "token"),
                              ", and a window needs ", window, " and the next"),
               .help = "give more text, or a shorter window"});
}

int64_t TokenSource::start_of(int64_t position) const {
  const int64_t epoch = wrapped(position) / size();
  const int64_t shift =
      order_.shuffle ? order_.random.fork("shift").below(epoch, window_) - window_ / 2 : 0;
  return std::clamp<int64_t>(index_at(position) * window_ + shift, 0, file_.size() - 1 - window_);
}

std::string TokenSource::place_in(int64_t position, int top, int64_t element) const {
  return file_.place_of(start_of(position) + top + element);
}

void TokenSource::read(int64_t position, std::byte* row) const {
  std::memcpy(row, file_.read(start_of(position), window_ + 1).data(), row_bytes());
}

}  // namespace mini
