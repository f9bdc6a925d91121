// Concat. In memory each bottom is a block of the top's columns: along the channels of images, a
// row is a pixel; otherwise it is all from `axis` on.
#include <numeric>

#include "layers/mini.h"

namespace mini {
namespace {

template <class T, int N>
struct CopyColumns {
  View<const T, 2> from;
  View<T, 2> to;
  int64_t from_first, to_first;

  MINI_KERNEL void operator()(int64_t row, int64_t pack) const {
    to.store(from.template load<N>(row, from_first + pack * N), row, to_first + pack * N);
  }
};

class Concat : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("concat_param");
    if (o.has("axis") && o.has("concat_dim"))
      o.refuse("concat_dim", "both axis and the older concat_dim are set", "keep axis");
    const Port first = s.bottom(0);
    const int axis = first.axis(o, o.has("concat_dim") ? "concat_dim" : "axis");
    const bool channels = axis == 1 && first.rank() > 2;
    const int64_t inner = channels ? 1 : first.shape().count(axis + 1);
    const auto lay_out = [&](const Port& port) {
      return channels ? port.any_type().channels_last() : port.any_type();
    };
    int64_t total = 0;
    for (int i = 0; i < s.bottom_count(); ++i) {
      const Port x = lay_out(s.bottom(i).rank(first.rank()));
      x.shaped(first.shape().with(axis, x.dim(axis)),
               cat("the bottoms may differ only in axis ", axis));
      starts_.push_back(inner * std::exchange(total, total + x.dim(axis)));
    }
    starts_.push_back(inner * total);
    const Port y = lay_out(s.top(0, first.shape().with(axis, total)));
    for (int i = 0; i < s.bottom_count(); ++i)
      s.backward_stage(cat(i), {y.diff()}, {s.bottom(i).diff()});
  }

  void forward(Run& r) const override {
    for (int i = 0; i + 1 < std::ssize(starts_); ++i) copy(r, i, r.bottom(i), r.top(0), true);
  }

  void backward(Run& r) const override {
    const int i = std::stoi(std::string(r.stage()));
    copy(r, i, r.bottom_diff(i), r.top_diff(0), false);
  }

  void copy(Run& r, int i, const Tensor& bottom, const Tensor& top, bool joining) const {
    const int64_t start = starts_[i];
    const Tensor part = bottom.as_stored({-1, starts_[i + 1] - start});
    const Tensor whole = top.as_stored({-1, starts_.back()});
    with_packs(top.type(), std::gcd(std::gcd(start, part.dim(1)), whole.dim(1)),
               [&]<class T, int N>() {
                 r.for_each({part.dim(0), part.dim(1) / N},
                            joining ? CopyColumns<T, N>{part, whole, 0, start}
                                    : CopyColumns<T, N>{whole, part, start, 0});
               });
  }

  std::vector<int64_t> starts_;  // of each bottom's columns, and then their end
};

MINI_REGISTER_LAYER("Concat", Concat);

}  // namespace
}  // namespace mini
