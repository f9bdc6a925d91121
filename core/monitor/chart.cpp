#include "core/monitor/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/monitor/html.h"

namespace mini {
namespace {

constexpr size_t kMostPoints = 1024;
constexpr int kWidth = 900;
constexpr int kPanelHeight = 320;
constexpr int kLeft = 70;
constexpr int kRight = 690;  // the legend lies beyond
constexpr int kTop = 40;
constexpr int kBottom = 275;
constexpr int kLegendRow = 18;

// Okabe and Ito's, which stay apart for readers who are colour-blind.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

std::string label(double x, double y, const char* anchor, const std::string& text,
                  const char* colour = "#333") {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}' fill='{}'>{}</text>\n", x, y,
                     anchor, colour, escaped(text));
}

// A range that is widened to round ticks, and where it lies in the picture.
class Axis {
 public:
  Axis(double low, double high, double from, double to, double finest) : from_(from), to_(to) {
    const double rough = std::max({(high - low) / 6, std::abs(high) * 1e-4, finest});
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    first_ = std::floor(low / step_);
    steps_ = std::max(static_cast<int>(std::ceil(high / step_) - first_), 1);
  }

  double place(double value) const {
    return from_ + (to_ - from_) * (value / step_ - first_) / steps_;
  }

  std::vector<double> ticks() const {
    std::vector<double> all;
    for (int i = 0; i <= steps_; ++i) all.push_back((first_ + i) * step_);
    return all;
  }

 private:
  double from_, to_, step_, first_;
  int steps_;
};

std::string panel_svg(const Panel& panel) {
  Curve::Point low{INFINITY, INFINITY};
  Curve::Point high{-INFINITY, -INFINITY};
  for (const auto& entry : panel.curves) {
    for (const Curve::Point& p : entry.second.points()) {
      low = {std::min(low.x, p.x), std::min(low.y, p.y)};
      high = {std::max(high.x, p.x), std::max(high.y, p.y)};
    }
  }
  if (low.x > high.x) low = high = {};
  const Axis xs(low.x, high.x, kLeft, kRight, 1);
  const Axis ys(low.y, high.y, kBottom, kTop, 1e-9);
  std::string out = label(kLeft, kTop - 14, "start", panel.title) +
                    label((kLeft + kRight) / 2.0, kBottom + 36, "middle", panel.x_title);
  for (const double x : xs.ticks())
    out += label(xs.place(x), kBottom + 18, "middle", fmt::format("{:.0f}", x));
  for (const double y : ys.ticks()) {
    out += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, ys.place(y), kRight);
    out += label(kLeft - 8, ys.place(y) + 4, "end", fmt::format("{:g}", y));
  }
  int row = 0;
  for (const auto& [name, curve] : panel.curves) {
    const char* colour = kColours[row % kColours.size()];
    std::string points;
    for (const Curve::Point& p : curve.points())
      points += fmt::format("{:.1f},{:.1f} ", xs.place(p.x), ys.place(p.y));
    if (curve.points().size() == 1) points += points;  // with round ends, that is a dot
    out += fmt::format(
        "<polyline points='{}' fill='none' stroke='{}' stroke-width='2' stroke-linecap='round' "
        "stroke-linejoin='round'/>\n",
        points, colour);
    out += label(kRight + 16, kTop + 8 + kLegendRow * row++, "start", name, colour);
  }
  return out;
}

}  // namespace

void Curve::add(Point point) {
  if (!std::isfinite(point.y)) return;
  sum_ = {sum_.x + point.x, sum_.y + point.y};
  if (++summed_ < run_) return;
  means_.push_back({sum_.x / static_cast<double>(run_), sum_.y / static_cast<double>(run_)});
  sum_ = {};
  summed_ = 0;
  if (means_.size() < kMostPoints) return;
  for (size_t i = 0; i < kMostPoints; i += 2)
    means_[i / 2] = {(means_[i].x + means_[i + 1].x) / 2, (means_[i].y + means_[i + 1].y) / 2};
  means_.resize(kMostPoints / 2);
  run_ *= 2;
}

std::vector<Curve::Point> Curve::points() const {
  std::vector<Point> all = means_;
  if (summed_ > 0)
    all.push_back({sum_.x / static_cast<double>(summed_), sum_.y / static_cast<double>(summed_)});
  // An untrained net's loss can be a billion, and would flatten all that follows.
  constexpr double kOutOfScale = 100;
  const auto dwarfed = [&](const Point& p) {
    return all[0].y > kOutOfScale * std::max(std::abs(p.y), 1.0);
  };
  if (all.size() > 1 && std::all_of(all.begin() + 1, all.end(), dwarfed)) all.erase(all.begin());
  return all;
}

std::string chart_svg(const std::vector<const Panel*>& panels) {
  std::string body;
  int height = 0;
  for (const Panel* panel : panels) {
    if (panel->curves.empty()) continue;
    body += fmt::format("<g transform='translate(0 {})'>\n{}</g>\n", height, panel_svg(*panel));
    height += kPanelHeight;
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      kWidth, height, body);
}

}  // namespace mini
