#include "core/monitor/metrics.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/formats/csv_text.h"
#include "core/monitor/events.h"

namespace mini {
namespace {

constexpr std::string_view kHeader = "iteration,phase,name,value\n";

// One line of valid UTF-8, whatever bytes the prototxt spelt.
std::string printable(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return c < ' '; }, ' ');
  return as_utf8(code_points(name));
}

// The rows are in order, so those to take end at the first that is too late or was cut short. Gives
// their bytes, with the header's.
template <class Take>
uintmax_t read_rows(const std::string& path, int64_t end, const Take& take) {
  std::ifstream in(path);
  std::string line;
  if (!std::getline(in, line) || line + '\n' != kHeader) return 0;
  uintmax_t bytes = kHeader.size();
  for (; std::getline(in, line) && !in.eof(); bytes += line.size() + 1) {
    const size_t phase = line.find(',') + 1;
    const size_t before_name = line.find(',', phase);
    const size_t after_name = line.rfind(',');
    const int64_t at = std::strtoll(line.c_str(), nullptr, 10);
    if (at >= end || before_name >= after_name) break;
    take(at, line.substr(phase, before_name - phase),
         from_csv_text(line.substr(before_name + 1, after_name - before_name - 1)),
         std::strtod(&line[after_name + 1], nullptr));
  }
  return bytes;
}

}  // namespace

Metrics::Metrics(std::string prefix, int64_t iteration, std::vector<std::string> scores)
    : prefix_(std::move(prefix)), curves_{std::move(scores)} {
  for (std::string& name : curves_.score_names) name = printable(name);
  attempt([&] {
    if (!curves_.plot_table(files(prefix_)[0])) write_file(files(prefix_)[0], kHeader);
    table_.open(files(prefix_)[0], std::ios::app);
    const std::string events = cat(files(prefix_)[2], '/', events_file_name());
    write_file(events, events_start(iteration));
    events_.open(events, std::ios::app | std::ios::binary);
  });
}

Metrics::~Metrics() {
  drawn_ = {};
  flush();
}

void Metrics::attempt(const std::function<void()>& work) {
  if (failed_) return;
  try {
    work();
  } catch (const std::exception& error) {
    failed_ = true;
    log_warning({Code::save_failed, cat("No more metrics are kept: ", error.what())});
  }
}

std::array<std::string, 3> Metrics::files(const std::string& prefix) {
  return {prefix + "_metrics.csv", prefix + "_metrics.svg", prefix + "_events"};
}

uintmax_t Metrics::bytes_before(const std::string& table, int64_t iteration) {
  return read_rows(table, iteration,
                   [](int64_t, const std::string&, const std::string&, double) {});
}

bool Curves::plot_table(const std::string& path) {
  const auto plot_row = [&](int64_t at, const std::string& phase, const std::string& name,
                            double value) { plot(at, phase, name, value); };
  return read_rows(path, INT64_MAX, plot_row) > 0;
}

void Metrics::add(int64_t iteration, const std::string& phase, const std::string& name,
                  float value) {
  const std::string text = printable(name);
  table_ << iteration << ',' << phase << ',' << as_csv_text(text) << ',' << exact(value) << '\n';
  events_ << scalar_event(iteration, cat(phase, '/', text), value);
  curves_.plot(iteration, phase, text, value);
}

void Curves::plot(int64_t iteration, const std::string& phase, const std::string& name,
                  double value) {
  const Curve::Point point{static_cast<double>(iteration), value};
  if (name == kTotalLoss) losses.curves[label + phase].add(point);
  if (name == kRate) rates.curves[label + phase].add(point);
  if (std::ranges::count(score_names, name) > 0)
    scores.curves[cat(label, phase, ' ', name)].add(point);
}

void Metrics::flush() {
  attempt([&] {
    if (!table_.flush() || !events_.flush())
      throw std::runtime_error(cat("cannot write beside ", prefix_, ": ", std::strerror(errno)));
    draw();
  });
}

void Metrics::draw() {
  constexpr std::chrono::seconds kPause{5};
  const auto now = std::chrono::steady_clock::now();
  if (curves_.losses.curves.empty() || (drawn_ != decltype(drawn_){} && now - drawn_ < kPause))
    return;
  drawn_ = now;
  write_file(files(prefix_)[1], chart_svg({&curves_.losses, &curves_.scores}));
}

}  // namespace mini
