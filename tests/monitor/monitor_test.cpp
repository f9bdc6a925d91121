// The progress line, charts, event files and CSV text.
#include <gmock/gmock.h>

#include "core/base/files.h"
#include "core/base/random.h"
#include "core/formats/csv_text.h"
#include "core/monitor/chart.h"
#include "core/monitor/events.h"
#include "core/monitor/pace.h"
#include "tests/support/support.h"

namespace mini {
namespace {

TEST(Pace, TellsSpeedTimeLeftAndStarvation) {
  Pace pace({100}, 10000, 64);
  pace.note({200, 2, 0.1});
  EXPECT_EQ(pace.line(0.31234F),
            "iteration 200 of 10000, loss 0.3123, 3200 images/s, 3 min 16 s left");
  pace.pause(1000);
  pace.note({300, 1202, 120.1});
  EXPECT_EQ(
      pace.line(2),
      "iteration 300 of 10000, loss 2, 32.0 images/s, 16 h 11 min left, 60% waiting for data");
}

TEST(Chart, ACurveStaysSmallAndKeepsItsCourse) {
  Curve curve;
  for (int i = 0; i < 100000; ++i) curve.add({static_cast<double>(i), i == 5 ? NAN : 2.0 * i});
  const std::vector<Curve::Point> points = curve.points();
  EXPECT_THAT(points.size(), testing::AllOf(testing::Ge(512), testing::Le(1024)));
  for (const Curve::Point& point : points) EXPECT_DOUBLE_EQ(point.y, 2 * point.x);
  EXPECT_GT(points.back().x, 99800);

  Curve untrained;
  for (const double loss : {4e9, 2.0, 1.0}) untrained.add({0, loss});
  EXPECT_EQ(untrained.points().size(), 2);
}

// The length, 24, and its masked checksum are those that TensorBoard's own writer starts a file
// with.
TEST(Events, StartAsTensorBoardsDo) {
  const std::string start = events_start(0);
  EXPECT_EQ(start.substr(0, 12), std::string("\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22", 12));
  EXPECT_EQ(start.substr(21, 15),
            "\x1a\x0d"
            "brain.Event:2");
}

TEST(CsvText, AnyNameComesBackAndNoneIsAFormula) {
  for (int seed = 0; seed < 2000; ++seed) {
    std::string name;
    for (int64_t i = Random{}.below(seed, 5); i > 0; --i)
      name += "a=+-@'\",; \\"[Random{}.fork(seed).below(i, 11)];
    const std::string field = as_csv_text(name);
    ASSERT_EQ(from_csv_text(field), name);
    ASSERT_NE(field.find_first_of("=+-@"), field.starts_with('"') ? 1 : 0) << field;
  }
}

}  // namespace
}  // namespace mini
