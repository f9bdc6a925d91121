#include "core/monitor/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/encoding.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {
namespace {

constexpr const char* kStyle = R"(
body { font: 15px/1.45 sans-serif; color: #222; background: white; max-width: 960px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #fff6e0; border-left: 4px solid #e69f00; padding: .6em }
pre.error { background: #fdeaea; border-color: #c00 }
div.wide { overflow: auto; max-height: 40em }
table { border-collapse: collapse; font-size: 13px }
th, td { padding: .2em .6em; text-align: left; border-bottom: 1px solid #eee; overflow-wrap: break-word; max-width: 48em }
th { position: sticky; top: 0; background: white }
td svg { vertical-align: middle }
span.right { color: #007a59; font-weight: bold } span.wrong { color: #c00; font-weight: bold }
figure { display: inline-block; vertical-align: top; width: 204px; margin: .5em; font-size: 12px; overflow-wrap: anywhere }
img { image-rendering: pixelated } img.tile { width: 100px; height: 100px; object-fit: contain; margin-right: 2px }
img.map { width: 500px; max-width: 100%; border: 1px solid #ddd }
)";

std::string base64(const std::string& bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string out;
  for (size_t i = 0; i < bytes.size(); i += 3) {
    uint32_t group = 0;
    for (size_t k = 0; k < 3; ++k)
      group = group << 8 | (i + k < bytes.size() ? static_cast<uint8_t>(bytes[i + k]) : 0U);
    for (size_t k = 0; k < 4; ++k)
      out += i + k <= bytes.size() ? kDigits[group >> (18 - 6 * k) & 63] : '=';
  }
  return out;
}

}  // namespace

std::string escaped(const std::string& text) {
  std::string out;
  for (const char c : as_utf8(code_points(text)))
    out += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  return out;
}

std::string html::element(const std::string& tag, const std::string& markup,
                          const std::string& style_class) {
  return cat('<', tag, style_class.empty() ? "" : " class='" + style_class + '\'', '>', markup,
             "</", tag, '>');
}

std::string html::section(const std::string& title, const std::string& markup) {
  return markup.empty() ? "" : cat(element("h2", escaped(title)), '\n', markup, '\n');
}

std::string html::table(const Row& titles, const std::vector<Row>& rows) {
  const auto line = [](const Row& row, const char* tag) {
    std::string cells;
    for (const std::string& cell : row) cells += element(tag, cell);
    return element("tr", cells) + '\n';
  };
  std::string lines = titles.empty() ? "" : line(titles, "th");
  for (const Row& row : rows) lines += line(row, "td");
  return rows.empty() ? "" : element("div", element("table", lines), "wide");
}

std::string html::image(const std::string& png, const std::string& style_class) {
  return cat("<img class='", style_class, "' alt='' src='data:image/png;base64,", base64(png),
             "'>");
}

std::string html::sparkline(const std::vector<double>& values) {
  constexpr double kWidth = 60;
  constexpr double kHeight = 14;
  if (values.size() < 2) return "";
  const double high = std::log10(std::max(std::ranges::max(values), 1e-30));
  const double low =
      std::clamp(std::log10(std::max(std::ranges::min(values), 1e-30)), high - 6, high - 1);
  std::string points;
  for (size_t i = 0; i < values.size(); ++i) {
    const double level = std::max(std::log10(std::max(values[i], 1e-40)), low);
    points += fmt::format("{:.0f},{:.1f} ",
                          kWidth * static_cast<double>(i) / static_cast<double>(values.size() - 1),
                          1 + kHeight * (high - level) / (high - low));
  }
  return fmt::format(
      "<svg width='{}' height='{}'><polyline points='{}' fill='none' stroke='#0072b2'/></svg>",
      kWidth, kHeight + 2, points);
}

std::string html::page(const std::string& title, const std::string& markup) {
  return cat(
      "<!doctype html>\n<html lang='en'><meta charset='utf-8'><meta name='generator' "
      "content='minitrain'>\n"
      "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; img-src data:; "
      "style-src 'unsafe-inline'\">\n",
      element("title", escaped(title)), element("style", kStyle), '\n',
      element("h1", escaped(title)), '\n', markup, "</html>\n");
}

bool html::is_ours(const std::string& path) {
  return start_of_file(path, 200).find("'minitrain'") != std::string::npos;
}

}  // namespace mini
