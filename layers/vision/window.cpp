#include "layers/vision/window.h"

namespace mini {

std::vector<int64_t> window_option(const Options& options, const std::string& field,
                                   const std::string& stem, bool repeated, int axes, int64_t least,
                                   std::optional<int64_t> fallback) {
  const std::string height = stem + "_h";
  const std::string width = stem + "_w";
  std::vector<int64_t> values;
  std::string given = field;
  if (options.knows(height) && (options.has(height) || options.has(width))) {
    given = options.has(height) ? height : width;
    if (options.has(field))
      options.refuse(given, cat("both ", field, " and ", given, " are set"),
                     "keep one of the two forms");
    if (axes != 2)
      options.refuse(given, cat(given, " is for two spatial axes, and the bottom has ", axes),
                     "use " + field);
    if (least > 0 && options.has(height) != options.has(width)) {
      options.refuse(given, cat(given, " is set alone"), cat("set both ", height, " and ", width));
    }
    values = {options.integer(height), options.integer(width)};
  } else if (options.has(field)) {
    values = repeated ? options.integers(field) : std::vector{options.integer(field)};
  } else if (fallback) {
    values = {*fallback};
  } else {
    options.refuse("", field + " is not set", cat("set ", field, ", or ", height, " and ", width));
  }
  for (const int64_t value : values) {
    constexpr int64_t kLargest = 1 << 24;
    if (value < least || value > kLargest) {
      options.refuse(given, cat(given, " is ", value),
                     cat("set it between ", least, " and ", kLargest));
    }
  }
  if (values.size() == 1) values.resize(axes, values[0]);
  if (std::ssize(values) != axes) {
    options.refuse(given,
                   cat(field, " is given ", values.size(), " times, and the bottom has ", axes,
                       " spatial axes"),
                   "give it once, or once for each axis");
  }
  return values;
}

}  // namespace mini
