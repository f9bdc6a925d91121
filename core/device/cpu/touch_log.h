// Finds races: views note which work item of a launch touched each element, in whatever order the
// threads happen to run.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "core/tensor/shape.h"

namespace mini {

class TouchLog {
 public:
  struct Touch {
    const void* place;
    int64_t item;
    float value;
    bool write;
  };

  struct Race {
    Touch write, other;
    Shape items;
    bool last_finishes;
  };

  // With `last_finishes`, the last item of each row runs after the row's others, as in reduce().
  void begin_launch(const Shape& items, bool last_finishes);
  void begin_item(int64_t item);  // on this thread. Of a large launch, only a sample is noted.
  void note(const Touch& touch);
  void end_launch();

  const std::optional<Race>& race() const {
    return race_;
  }  // the first of the first launch with one

 private:
  bool conflict(const Touch& write, const Touch& other) const;

  Shape items_;
  int64_t count_ = 0;
  bool last_finishes_ = false;
  std::mutex mutex_;
  std::vector<Touch> touches_;
  std::optional<Race> race_;
};

}  // namespace mini
