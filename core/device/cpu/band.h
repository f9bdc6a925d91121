// A band of an image's rows, staged for the windows of a kernel.
#pragma once

#include "core/device/cpu/strips.h"

namespace mini::cpu {

class Band {
 public:
  Band(const Kernel& kernel, const StepContext& context);

  // Rows of the result that take about as much as the second cache holds.
  static int64_t height(const Sliding& window, int64_t width);

  // Computes the operands that these pixels of the result need. They must be whole rows.
  void stage(const Strip& pixels);

  void compute(const Instruction& i, const Strip& strip, float* out);

  // Adds to the sums of each tap, of which each has a pitch() of channels.
  void add_taps(const Strip& strip, const float* factors, float* sums);
  int64_t pitch() const { return pitch_; }

 private:
  struct Tap {
    int64_t offset;  // in a tile
    int number;
  };

  // Calls visit(row of the strip) with taps_ set to those that lie inside the image.
  template <class Visit>
  void for_pixels(const Strip& strip, const Visit& visit);

  template <Verb kVerb>
  void sweep(const Strip& strip, float* out);

  const Kernel& kernel_;
  const StepContext& context_;
  const Sliding window_;
  Strips strips_;
  std::vector<std::vector<std::pair<int, int>>> rows_, columns_;  // for each: operand's index, tap

  int64_t first_row_ = 0;
  int64_t pitch_ = 0;  // of a pixel, in whole lanes
  int64_t weighed_channel_ = -1;
  std::array<std::vector<float>, 2> tiles_;
  std::vector<float> weights_;  // by tap
  std::vector<Tap> taps_;

  Register largest_{}, winners_{};  // come from one sweep
  int64_t compared_row_ = -1;       // where their strip starts
  Register factors_{};
};

}  // namespace mini::cpu
