#include "core/api/drawing.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/monitor/html.h"

namespace mini {
namespace {

constexpr double kLetter = 7.3;  // the width of one, in the monospaced font
constexpr double kLine = 15;
constexpr double kGap = 12;
constexpr double kRowGap = 22;

// A layer, or the place where a blob passes a row on its way to a later one.
struct Box {
  const Node* node = nullptr;
  std::vector<std::string> lines;
  std::vector<const Box*> above;
  double width = 0;
  double height = 0;
  double centre = 0;
  double top = 0;
};

using Rows = std::deque<std::deque<Box>>;

Box box_of(const Net& net, const Node& node) {
  Box box{&node, {node.spec.name, node.spec.type}};
  for (const PortSpec& top : node.tops) {
    const std::string& name = net.values[top.id].name;
    box.lines.push_back(cat(name == node.spec.name ? "" : name + ' ', top.shape));
  }
  for (const std::string& line : box.lines)
    box.width = std::max(box.width, kLetter * static_cast<double>(line.size()) + kGap);
  box.height = kLine * static_cast<double>(box.lines.size()) + 7;
  return box;
}

// A layer lies one row below the lowest that it reads. Its tops share one way down.
Rows rows_of(const Net& net) {
  Rows rows;
  std::vector<std::pair<size_t, std::vector<const Box*>>> ways;  // by layer: from its own row on
  for (const Node& node : net.nodes) {
    size_t row = 0;
    for (const PortSpec& bottom : node.bottoms)
      row = std::max(row, ways[net.values[bottom.id].producer].first + 1);
    rows.resize(std::max(rows.size(), row + 1));
    Box box = box_of(net, node);
    for (const PortSpec& bottom : node.bottoms) {
      auto& [first, way] = ways[net.values[bottom.id].producer];
      while (first + way.size() < row)
        way.push_back(&rows[first + way.size()].emplace_back(Box{.above = {way.back()}}));
      box.above.push_back(way[row - first - 1]);
    }
    ways.push_back({row, {&rows[row].emplace_back(std::move(box))}});
  }
  return rows;
}

// Each box goes below the leftmost of those above it, or as near as its neighbour lets it. Gives
// the size of the picture.
std::pair<double, double> place(Rows& rows) {
  double widest = 0;
  for (const auto& row : rows) {
    for (const Box& box : row) widest = std::max(widest, box.width);
  }
  double right = 0;
  double top = kGap;
  for (auto& row : rows) {
    std::vector<Box*> order;
    double height = 0;
    for (Box& box : row) {
      box.centre = box.above.empty() ? kGap + widest / 2 : INFINITY;
      for (const Box* above : box.above) box.centre = std::min(box.centre, above->centre);
      height = std::max(height, box.height);
      order.push_back(&box);
    }
    std::ranges::stable_sort(order, {}, &Box::centre);
    double edge = 0;
    for (Box* box : order) {
      box->centre = std::max(box->centre, edge + kGap + box->width / 2);
      box->top = top;
      if (box->node == nullptr) box->height = height;
      right = std::max(right, edge = box->centre + box->width / 2);
    }
    top += height + kRowGap;
  }
  return {right + kGap, top - kRowGap + kGap};
}

const char* colour_of(const Node& node) {
  return node.bottoms.empty()  ? "#e3f2e1"
         : node.is_loss        ? "#fbe3e0"
         : node.params.empty() ? "#f2f2f2"
                               : "#dfeafb";
}

std::string markup_of(const Box& box) {
  std::string svg = fmt::format(
      R"(<rect x="{:.0f}" y="{:.0f}" width="{:.0f}" height="{:.0f}" rx="4" fill="{}" stroke="#888"/>)",
      box.centre - box.width / 2, box.top, box.width, box.height, colour_of(*box.node));
  for (size_t i = 0; i < box.lines.size(); ++i) {
    svg += fmt::format(R"(<text x="{:.0f}" y="{:.0f}"{}>{}</text>)", box.centre,
                       box.top + kLine * static_cast<double>(i + 1),
                       i == 0 ? R"( font-weight="bold")" : "", escaped(box.lines[i]));
  }
  return svg + '\n';
}

}  // namespace

std::string drawing_of(const Net& net) {
  Rows rows = rows_of(net);
  const auto [width, height] = place(rows);
  std::string lines;
  std::string boxes;
  for (const auto& row : rows) {
    for (const Box& box : row) {
      for (const Box* above : box.above) {
        lines +=
            fmt::format("M{0:.0f} {1:.0f}V{2:.0f}C{0:.0f} {3:.0f} {4:.0f} {3:.0f} {4:.0f} {5:.0f}",
                        above->centre, above->top + above->height, box.top - kRowGap,
                        box.top - kRowGap / 2, box.centre, box.top);
      }
      if (box.node != nullptr) boxes += markup_of(box);
      if (box.node == nullptr) lines += fmt::format("v{:.0f}", box.height);
    }
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" )"
      R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="monospace" font-size="12" text-anchor="middle">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/><path d="{2}" fill="none" stroke="#666"/>)"
      "\n{3}</svg>\n",
      width, height, lines, boxes);
}

}  // namespace mini
