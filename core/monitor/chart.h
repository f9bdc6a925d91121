// Curves over iterations, as SVG.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace mini {

// However many points it is given it keeps a bounded number, each the mean of a run of them.
class Curve {
 public:
  struct Point {
    double x = 0;
    double y = 0;
  };

  void add(Point point);              // leaves out one that is not finite
  std::vector<Point> points() const;  // without a first one that dwarfs the rest

 private:
  std::vector<Point> means_;
  int64_t run_ = 1;
  Point sum_;  // of the run that is not yet full
  int64_t summed_ = 0;
};

struct Panel {
  std::string title;
  std::map<std::string, Curve> curves;
  std::string x_title = "iteration";
};

std::string chart_svg(const std::vector<const Panel*>& panels);

}  // namespace mini
