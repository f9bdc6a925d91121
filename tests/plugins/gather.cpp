// Picks rows of its first bottom. Built for the host alone, and for a GPU that is not there.
#include <mini.h>

namespace {

struct GatherRows {
  mini::View<const float, 2> table;
  mini::View<const float, 1> ids;
  mini::View<float, 2> out;

  MINI_KERNEL void operator()(int64_t row, int64_t column) const {
    out(row, column) = table(ids(row), column);
  }
};

class Gather : public mini::Layer {
  void setup(mini::Setup& s) override {
    auto table = s.bottom(0).rank(2);
    auto ids = s.bottom(1).rank(1).indices_below(table.dim(0));
    s.top(0, {ids.dim(0), table.dim(1)});
  }
  void forward(mini::Run& r) const override {
    r.for_each(r.top(0).shape(), GatherRows{r.bottom(0), r.bottom(1), r.top(0)});
  }
  void backward(mini::Run& r) const override {
    r.scatter_add(r.bottom_diff(0), r.bottom(1), r.top_diff(0));
  }
};

MINI_REGISTER_LAYER("Gather", Gather);

}  // namespace
