#include "core/base/foreign_files.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {
namespace {

using namespace std::string_view_literals;

struct FileFormat {
  std::string_view name;
  size_t offset;
  std::string_view mark;
  std::string_view nearby;  // also in the first few thousand bytes
  std::string_view advice;
};

constexpr std::string_view kOtherFramework =
    "minitrain reads a prototxt, with weights as .safetensors or .caffemodel: convert it to those";
constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kDownload = "download the raw file instead";

constexpr FileFormat kFormats[] = {
    {"Git LFS pointer", 0, "version https://git-lfs", "", "run `git lfs pull`"},
    {"web page", 0, "<!DOCTYPE", "", kDownload},
    {"web page", 0, "<!doctype", "", kDownload},
    {"web page", 0, "<html", "", kDownload},
    {"file in HDF5", 0, "\x89HDF", "",
     "HDF5Data reads datasets; have Caffe save weights with snapshot_format: BINARYPROTO"},
    {"PyTorch checkpoint", 0, "PK\x03\x04", "data.pkl", kOtherFramework},
    {"NumPy archive", 0, "PK\x03\x04", ".npy", "save each array on its own, with numpy.save"},
    {"compressed archive", 0, "PK\x03\x04", "", kUnpack},
    {"compressed archive", 0, "\x1f\x8b", "", kUnpack},
    {"compressed archive", 0,
     "\xfd"
     "7zXZ",
     "", kUnpack},
    {"compressed archive", 0, "BZh", "", kUnpack},
    {"tar archive", 257, "ustar", "", kUnpack},
    {"safetensors file", 4, "\0\0\0\0{"sv, "",
     "give it to --weights, as a file and not through a pipe"},
    {"TensorFlow Lite model", 4, "TFL3", "", kOtherFramework},
    {"Python pickle", 0, "\x80\x02", "", kOtherFramework},
    {"Python pickle", 0, "\x80\x03", "", kOtherFramework},
    {"Python pickle", 0, "\x80\x04", "", kOtherFramework},
    {"Python pickle", 0, "\x80\x05", "", kOtherFramework},
    {"NumPy array", 0, "\x93NUMPY", "", "mini_run --input and mini_data npy read arrays"},
    {"PNG image", 0, "\x89PNG", "", "check that this is the file you meant"},
    {"JPEG image", 0, "\xff\xd8\xff", "", "check that this is the file you meant"},
    // Protobuf has no marks, so these go by their first fields.
    {"solver state", 0, "\x08", ".caffemodel", "give it to --snapshot"},
    {"mean file", 0, "\x08\x01\x10", "", "give it as a data layer's mean_file"},
    {"model in ONNX", 0, "\x08", "\x3a", kOtherFramework},
    {"weights file", 0, "\x0a", "\xa2\x06", "give it to --weights"},
    {"weights file", 0, "\xa2\x06", "", "give it to --weights"}};

constexpr size_t kLookedAt = 4096;

const FileFormat* format_of(std::string_view content) {
  const std::string_view start = content.substr(0, kLookedAt);
  for (const FileFormat& format : kFormats) {
    if (start.size() >= format.offset && start.substr(format.offset).starts_with(format.mark) &&
        start.find(format.nearby) != std::string_view::npos)
      return &format;
  }
  return nullptr;
}

bool is_text(std::string_view content) {
  return std::ranges::all_of(content.substr(0, kLookedAt), [](unsigned char c) {
    return c >= ' ' || c == '\n' || c == '\r' || c == '\t';
  });
}

}  // namespace

void refuse_if_foreign(const std::string& path, std::string_view content, std::string_view what) {
  const FileFormat* format = format_of(content);
  if (format != nullptr && format->name != what)
    refuse_file(path, cat(path, " is a ", format->name, ", not a ", what),
                std::string(format->advice));
  constexpr size_t kShortestText = 20;
  if (format == nullptr && content.size() >= kShortestText && is_text(content))
    refuse_file(path, cat(path, " is a text file, not a ", what),
                "check that this is the file you meant; a prototxt goes with --model or --solver");
}

std::string advice_for_foreign_file(std::string_view content, const std::string& otherwise) {
  if (content.empty()) return "the file is empty: copy or download it again";
  const FileFormat* format = format_of(content);
  return format == nullptr ? otherwise : cat("this is a ", format->name, ": ", format->advice);
}

}  // namespace mini
