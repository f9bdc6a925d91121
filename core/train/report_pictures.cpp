#include "core/train/report_pictures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/formats/codecs.h"
#include "core/health/columns.h"
#include "core/monitor/html.h"

namespace mini {
namespace {

using health::Column;
using Bgr = std::array<uint8_t, 3>;

constexpr int64_t kShown = 12;
constexpr int64_t kLongestSide = 100;

// From colour_at(y, x), shrunk to fit.
template <class ColourAt>
std::string picture(int64_t height, int64_t width, int64_t longest, const ColourAt& colour_at) {
  const int64_t side = std::max({height, width, longest});
  Image image = blank_image(3, std::max<int64_t>(height * longest / side, 1),
                            std::max<int64_t>(width * longest / side, 1));
  auto* out = samples_of<uint8_t>(image);
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      const Bgr colour =
          colour_at(nearest_pixel(y, height, image.height), nearest_pixel(x, width, image.width));
      out = std::copy(colour.begin(), colour.end(), out);
    }
  }
  return encode_png(image);
}

bool is_picture(const Array& row) {
  const int rank = row.shape.rank();
  return (rank == 2 || rank == 3) && row.shape[rank - 2] > 1 && row.shape[rank - 1] > 1;
}

// Values are stretched over their range. Unless there are three channels, the first is shown.
std::string tile(const Column& column, const Array& row) {
  const int64_t height = row.shape[row.shape.rank() - 2];
  const int64_t width = row.shape[row.shape.rank() - 1];
  const auto* images = dynamic_cast<const ImageSource*>(&column.source());
  const bool rgb = images == nullptr || images->is_rgb();
  const auto range = std::ranges::minmax(row.values);
  const auto colour_at = [&](int64_t y, int64_t x) {
    if (column.holds_classes()) return colour_of_class(row.values[y * width + x]);
    Bgr colour;
    for (int64_t c = 0; c < 3; ++c) {
      const int64_t plane = row.shape.count() != 3 * height * width ? 0 : rgb ? 2 - c : c;
      const float share =
          (row.values[(plane * height + y) * width + x] - range.min) / (range.max - range.min);
      colour[c] = static_cast<uint8_t>(is_finite(share) ? 255 * std::clamp(share, 0.0F, 1.0F) : 0);
    }
    return colour;
  };
  return html::image(picture(height, width, kLongestSide, colour_at), "tile");
}

std::string name_of_class(const ClassNames& names, double label) {
  return escaped(label >= 0 && label < static_cast<double>(names.size())
                     ? names[static_cast<size_t>(label)]
                     : cat(label));
}

std::string in_words(const Column& column, const Array& row, const ClassNames& names) {
  const auto range = std::ranges::minmax(row.values);
  return escaped(column.blob()) + ": " +
         (row.values.size() > 1    ? fmt::format("{:.3g} to {:.3g}", range.min, range.max)
          : column.holds_classes() ? html::element("b", name_of_class(names, range.min))
                                   : fmt::format("{:.4g}", range.min));
}

// A record that cannot be read is for the run to report.
std::string show_record(const Net& net, int64_t position, const ClassNames& names,
                        const std::string& remark) {
  std::vector<Column> columns = health::inputs_of(net);
  for (const Column& target : health::targets_of(net)) columns.push_back(target);
  if (columns.empty()) return "";
  std::string tiles;
  std::vector<std::string> lines;
  try {
    lines.push_back(escaped(columns[0].source().record_at(position)));
    for (const Column& column : columns) {
      const Array row = column.at(position);
      if (is_picture(row)) tiles += tile(column, row);
      lines.push_back(in_words(column, row, names));
    }
  } catch (const Error&) {
    return "";
  }
  if (!remark.empty()) lines.push_back(remark);
  return html::element("figure", tiles + html::element("figcaption", join(lines, "<br>")));
}

std::string confusion_table(const Confusion& confusion, int64_t classes, const ClassNames& names) {
  html::Row titles = {"label \\ answer"};
  std::vector<html::Row> rows;
  for (int64_t label = 0; label < classes; ++label) {
    html::Row& row = rows.emplace_back(
        html::Row{titles.emplace_back(name_of_class(names, static_cast<double>(label)))});
    for (int64_t answer = 0; answer < classes; ++answer) {
      const int64_t count = confusion.count(label, answer);
      row.push_back(html::element("span", cat(count),
                                  count == 0        ? ""
                                  : answer == label ? "right"
                                                    : "wrong"));
    }
  }
  return html::table(titles, rows);
}

// With more classes than pixels, a pixel stands for a block of them.
std::string confusion_map(const Confusion& confusion, int64_t classes) {
  const int64_t side = std::min<int64_t>(classes, 250);
  std::vector<double> cells(side * side);
  std::vector<double> totals(side);
  for (const auto& [cell, count] : confusion.counts()) {
    cells[cell.first * side / classes * side + cell.second * side / classes] +=
        static_cast<double>(count);
    totals[cell.first * side / classes] += static_cast<double>(count);
  }
  const auto colour_at = [&](int64_t y, int64_t x) {
    const double share = cells[y * side + x] / std::max(totals[y], 1.0);
    const auto light = static_cast<uint8_t>(share == 0 ? 255 : 200 * (1 - std::sqrt(share)));
    return x == y ? Bgr{light, static_cast<uint8_t>(128 + light / 2), light}
                  : Bgr{light, light, 255};
  };
  return html::element(
             "p", "Labels go down and answers across. Darker means a larger share of the row.") +
         html::image(picture(side, side, side, colour_at), "map");
}

std::string commonest_confusions(const Confusion& confusion, const ClassNames& names) {
  std::vector<std::pair<std::pair<int64_t, int64_t>, int64_t>> cells(confusion.counts().begin(),
                                                                     confusion.counts().end());
  std::erase_if(cells, [](const auto& cell) { return cell.first.first == cell.first.second; });
  std::ranges::stable_sort(cells, std::greater{}, [](const auto& cell) { return cell.second; });
  cells.resize(std::min(std::ssize(cells), kShown));
  std::vector<html::Row> rows;
  rows.reserve(cells.size());
  for (const auto& [cell, count] : cells) {
    rows.push_back({name_of_class(names, static_cast<double>(cell.first)),
                    name_of_class(names, static_cast<double>(cell.second)), cat(count)});
  }
  return html::table({"label", "most often taken for", "times"}, rows);
}

}  // namespace

std::string show_batch(const Net& net, const ClassNames& names) {
  const std::vector<Column> inputs = health::inputs_of(net);
  std::string figures;
  for (int64_t position = 0;
       !inputs.empty() && position < std::min(kShown, inputs[0].source().size()); ++position)
    figures += show_record(net, position, names, "");
  return figures;
}

std::string show_mistakes(const Net& net, const health::Answers& answers, const ClassNames& names) {
  std::string figures;
  for (const health::Answers::Mistake& mistake : answers.worst) {
    const std::string remark =
        mistake.positions == 1
            ? "taken for " + name_of_class(names, static_cast<double>(mistake.answer))
            : cat(mistake.wrong, " of ", mistake.positions, " positions are wrong");
    figures += show_record(net, mistake.position, names, html::element("span", remark, "wrong"));
  }
  return figures;
}

std::string show_confusion(const Confusion& confusion, int64_t classes, const ClassNames& names) {
  constexpr int64_t kWidestTable = 24;
  if (confusion.counts().empty()) return "";
  return classes <= kWidestTable
             ? confusion_table(confusion, classes, names)
             : confusion_map(confusion, classes) + commonest_confusions(confusion, names);
}

}  // namespace mini
