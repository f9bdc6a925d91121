#include "tests/support/whole_net.h"

#include <algorithm>
#include <cmath>

#include "core/api/seeded_net.h"
#include "core/base/text.h"

namespace mini {
namespace {

constexpr int64_t kMostProbed = 40;  // elements of one array
constexpr double kGradientTolerance = 1e-2;
constexpr double kDeviceTolerance = 1e-4;

Settings checking_on(DeviceChoice device) {
  return {.device = device, .debug = true, .precision = Precision::fp32, .deterministic = true};
}

// At a kink the two one-sided slopes differ, and any gradient between them is right. A smaller step
// gets a second say, for when several kinks lie close.
std::optional<double> disagreeing_slope(SeededNet& seeded, double centre, float& x, double gradient,
                                        double slack) {
  const float kept = x;
  double slope = 0;
  for (const float step : {0x1p-7F, 0x1p-10F}) {
    const auto slope_to = [&](float moved) {
      x = moved;
      const double change = seeded.objective(seeded.run()) - centre;
      x = kept;
      return change / (moved - kept);
    };
    const double right = slope_to(kept + step);
    const double left = slope_to(kept - step);
    if (gradient >= std::min(left, right) - slack && gradient <= std::max(left, right) + slack)
      return std::nullopt;
    slope = (left + right) / 2;
  }
  return slope;
}

std::string check_gradient(SeededNet& seeded, double centre, const std::string& name, Array& array,
                           const Array& gradient, double tolerance) {
  const int64_t count = array.shape.count();
  double squares = 0;
  for (const float g : gradient.values) squares += double{g} * g;
  const double typical = std::max(std::sqrt(squares / static_cast<double>(count)), 0.02);
  for (int64_t probe = 0; probe < std::min(count, kMostProbed); ++probe) {
    const int64_t i = count <= kMostProbed ? probe
                      : probe < 2          ? probe * (count - 1)
                                           : Random{}.below(probe, count);
    const double g = gradient.values[i];
    if (const auto slope = disagreeing_slope(seeded, centre, array.values[i], g,
                                             tolerance * std::max(typical, std::abs(g)))) {
      return cat("the gradient of ", name, bracketed(Format{array.shape}.index_at(i)), " is ", g,
                 ", and finite differences give ", *slope);
    }
  }
  return "";
}

std::string check_on_gpu(const std::string& prototxt, const Arrays& expected) {
  for (const auto& [name, array] : SeededNet(prototxt, checking_on(DeviceChoice::gpu)).run()) {
    const double difference = relative_difference(array, expected.at(name));
    if (difference > kDeviceTolerance)
      return cat(name, " differs between the CPU and the GPU by ", difference, " of its norm");
  }
  return "";
}

}  // namespace

std::string check_net(const std::string& prototxt, bool on_gpu) {
  try {
    SeededNet seeded(prototxt, checking_on(DeviceChoice::cpu));
    const Arrays results = seeded.run();
    for (Arrays* arrays : {&seeded.inputs, &seeded.weights}) {
      for (auto& [name, array] : *arrays) {
        const auto gradient = results.find(name + ".diff");
        if (gradient == results.end()) continue;
        std::string problem = check_gradient(seeded, seeded.objective(results), name, array,
                                             gradient->second, kGradientTolerance);
        if (!problem.empty()) return problem;
      }
    }
    return on_gpu ? check_on_gpu(prototxt, results) : "";
  } catch (const Error& error) {
    return error.text();
  }
}

}  // namespace mini
