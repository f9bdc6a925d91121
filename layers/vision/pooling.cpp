// Pooling: the maximum or the mean of each window. A thread takes a pack of channels of one pixel.
// Backward gathers from the windows that cover its pixel, so it needs no atomics.
#include "layers/vision/pooling.h"

#include "layers/vision/window.h"

namespace mini {
namespace {

using Axis = Pooler::Axis;
using Range = Pooler::Range;

// A CPU needs no alignment, so there packs serve any number of channels: the last overlaps.
template <int N, class Size>
MINI_KERNEL Size first_channel(int64_t pack, Size channels) {
  return lesser<Size>(static_cast<Size>(pack) * N, channels - N);
}

template <class Body>
void with_channel_packs(const Run& r, const Tensor& pixels, const Body& body) {
  with_packs(pixels.type(), r.on_gpu() || pixels.dim(3) < 8 ? pixels.dim(3) : 8, body);
}

// The winner is kept as its place in the window, which for all but huge windows fits a byte.
//
// With a Span, loops have that many turns and are unrolled, so that all loads are in flight at
// once. A turn beyond the range repeats its last one.
template <int Span>
MINI_KERNEL int turns(const Range& range) {
  return Span > 0 ? Span : range.end - range.first;
}

template <class T, int Span>
using Pixels = View<T, 4, std::conditional_t<Span == 0, int64_t, int32_t>>;

template <class T, int N, class Place, int Span = 0>
struct MaxForward {
  Pixels<const T, Span> x;
  Pixels<T, Span> y;
  Pixels<Place, Span> winner;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const auto c = first_channel<N>(pack, x.dim(3));
    const auto oy = static_cast<int>(row);
    const auto ox = static_cast<int>(column);
    const Range rows = v.inputs(oy);
    const Range columns = h.inputs(ox);
    // A window beyond the image gives 0, where Caffe gives -FLT_MAX.
    Pack<N> best =
        Pack<N>::all(rows.first < rows.end && columns.first < columns.end ? -INFINITY : 0);
    Pack<N> place = Pack<N>::all(
        static_cast<float>((rows.first - v.start(oy)) * h.kernel + columns.first - h.start(ox)));
    MINI_UNROLL
    for (int i = 0; i < turns<Span>(rows); ++i) {
      MINI_UNROLL
      for (int j = 0; j < turns<Span>(columns); ++j) {
        const int iy = lesser(rows.first + i, rows.end - 1);
        const int ix = lesser(columns.first + j, columns.end - 1);
        const Pack<N> value = x.template load<N>(n, iy, ix, c);
        const auto here = static_cast<float>((iy - v.start(oy)) * h.kernel + ix - h.start(ox));
        MINI_LANES
        for (int k = 0; k < N; ++k) {
          const float rival = value[k];
          const float held = best[k];
          const float held_place = place[k];
          const bool wins = (rival > held) | (rival != rival);  // NaN wins
          best[k] = wins ? rival : held;
          place[k] = wins ? here : held_place;
        }
      }
    }
    y.store(best, n, row, column, c);
    winner.store(place, n, row, column, c);
  }
};

template <class T, int N, class Place, int Span = 0>
struct MaxBackward {
  Pixels<const T, Span> dy;
  Pixels<const Place, Span> winner;
  Pixels<T, Span> dx;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const auto c = first_channel<N>(pack, dx.dim(3));
    const auto iy = static_cast<int>(row);
    const auto ix = static_cast<int>(column);
    const Range rows = v.windows(iy);
    const Range columns = h.windows(ix);
    Pack<N> sum;
    MINI_UNROLL
    for (int i = 0; i < turns<Span>(rows); ++i) {
      MINI_UNROLL
      for (int j = 0; j < turns<Span>(columns); ++j) {
        const int oy = lesser(rows.first + i, rows.end - 1);
        const int ox = lesser(columns.first + j, columns.end - 1);
        const bool covers = (rows.first + i < rows.end) & (columns.first + j < columns.end);
        const Pack<N> place = winner.template load<N>(n, oy, ox, c);
        const Pack<N> g = dy.template load<N>(n, oy, ox, c);
        const auto here =
            static_cast<float>(covers ? (iy - v.start(oy)) * h.kernel + ix - h.start(ox) : -1);
        MINI_LANES
        for (int k = 0; k < N; ++k) {
          const float term = g[k];
          sum[k] += place[k] == here ? term : 0;
        }
      }
    }
    dx.store(sum, n, row, column, c);
  }
};

// Caffe's second top: the winner's position in its image.
template <class Place>
struct WriteMask {
  View<const Place, 4> winner;
  View<float, 4> mask;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t c, int64_t row, int64_t column) const {
    const auto place = static_cast<int>(winner(n, c, row, column));
    const int64_t iy = v.start(static_cast<int>(row)) + place / h.kernel;
    const int64_t ix = h.start(static_cast<int>(column)) + place % h.kernel;
    mask(n, c, row, column) = iy < v.in && ix < h.in ? static_cast<float>(iy * h.in + ix) : -1;
  }
};

template <class T, int N>
struct MeanForward {
  View<const T, 4> x;
  View<T, 4> y;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const auto c = first_channel<N>(pack, x.dim(3));
    const auto oy = static_cast<int>(row);
    const auto ox = static_cast<int>(column);
    const Range rows = v.inputs(oy);
    const Range columns = h.inputs(ox);
    Pack<N> sum;
    for (int iy = rows.first; iy < rows.end; ++iy) {
      Pack<N> line;
      for (int ix = columns.first; ix < columns.end; ++ix)
        line = line + x.template load<N>(n, iy, ix, c);
      sum = sum + line;
    }
    y.store(sum * (1 / static_cast<float>(v.counted(oy) * h.counted(ox))), n, row, column, c);
  }
};

template <class T, int N>
struct MeanBackward {
  View<const T, 4> dy;
  View<T, 4> dx;
  Axis v, h;

  MINI_KERNEL void operator()(int64_t n, int64_t row, int64_t column, int64_t pack) const {
    const auto c = first_channel<N>(pack, dx.dim(3));
    const Range rows = v.windows(static_cast<int>(row));
    const Range columns = h.windows(static_cast<int>(column));
    Pack<N> sum;
    for (int oy = rows.first; oy < rows.end; ++oy) {
      for (int ox = columns.first; ox < columns.end; ++ox) {
        sum = sum + dy.template load<N>(n, oy, ox, c) *
                        (1 / static_cast<float>(v.counted(oy) * h.counted(ox)));
      }
    }
    dx.store(sum, n, row, column, c);
  }
};

Tensor pixels(const Tensor& t) { return t.as_stored({t.dim(0), t.dim(2), t.dim(3), t.dim(1)}); }

class Pooling : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0).rank(4).any_type().channels_last();
    const Shape out = pooler_.emplace(s.options("pooling_param"), x).pooled(x.shape());
    s.top(0, out).any_type().channels_last();
    if (!pooler_->is_max()) return s.backward_reads({});
    if (s.top_count() > 1) s.top(1, out).no_gradient();
    s.backward_reads({pooler_->declare_winners(s, out)});
  }

  void forward(Run& r) const override {
    pooler_->forward(r, r.bottom(0), r.top(0), winners(r));
    if (r.count(Role::top) > 1) pooler_->write_mask(r, winners(r), r.top(1));
  }

  void backward(Run& r) const override {
    pooler_->backward(r, r.top_diff(0), winners(r), r.bottom_diff(0));
  }

  // Rounding down has no form in Caffe 1.0, and keeps the spelling that it came with.
  void as_caffe_layers(Rewrite& rewrite) const override {
    Options& layer = rewrite.layers[0].options;
    const Options o = layer.child("pooling_param");
    if (o.text("round_mode") == "CEIL") layer.clear("pooling_param.round_mode");
    if (o.flag("ceil_mode")) layer.clear("pooling_param.ceil_mode");
  }

  void to_onnx(OnnxWriter& w) const override {
    const auto tops = static_cast<int>(w.tops().size());
    if (tops > 1 || !w.options("pooling_param").flag("global_pooling"))
      return w.tops(pooler_->to_onnx(w, tops));
    w.top(0, w.op(pooler_->is_max() ? "GlobalMaxPool" : "GlobalAveragePool", w.bottoms()));
  }

  Tensor winners(const Run& r) const { return pooler_->is_max() ? r.scratch(0) : Tensor(); }

  std::optional<Pooler> pooler_;
};

MINI_REGISTER_LAYER("Pooling", Pooling)
    .doc(
        "The maximum or the mean of each window. Each side of the top has the size `(size + 2 *"
        " pad - kernel_size) / stride + 1`, rounded up unless `round_mode` is FLOOR. The mean "
        "counts padding. For the maximum, a second top gets each winner's place. STOCHASTIC is "
        "refused.")
    .example("pooling_param { pool: MAX kernel_size: 2 stride: 2 }", {{2, 8, 5, 4}})
    .example("pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 }", {{2, 8, 6, 5}})
    .example("pooling_param { pool: MAX kernel_size: 2 stride: 3 }", {{1, 11, 6, 6}}, 2)
    .example("pooling_param { pool: MAX kernel_size: 3 pad: 1 }", {{1, 16, 4, 3}})
    .example("pooling_param { pool: MAX global_pooling: true }", {{1, 2, 17, 16}})
    .example("pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", {{2, 3, 6, 5}})
    .example("pooling_param { pool: AVE kernel_size: 3 stride: 2 ceil_mode: false }",
             {{1, 2, 6, 5}});

}  // namespace

Pooler::Pooler(const Options& o, const Port& x) {
  o.hint("engine");
  const std::string method = o.text("pool");
  if (method == "STOCHASTIC")
    o.refuse("pool", "stochastic pooling is not supported", "use MAX or AVE");
  is_max_ = method == "MAX";
  const bool global = o.flag("global_pooling");
  const std::vector<int64_t> stride = window_option(o, "stride", "stride", false, 2, 1, 1);
  const std::vector<int64_t> pad = window_option(o, "pad", "pad", false, 2, 0, 0);
  if (global && (o.has("kernel_size") || o.has("kernel_h") || stride[0] * stride[1] != 1 ||
                 pad[0] + pad[1] != 0)) {
    o.refuse("global_pooling", "global_pooling is set together with a kernel, stride or pad",
             "remove one or the other");
  }
  const std::vector<int64_t> kernel =
      global ? x.shape().slice(2).dims()
             : window_option(o, "kernel_size", "kernel", false, 2, 1, std::nullopt);
  if (std::max(x.shape()[2], x.shape()[3]) > (1 << 30) || kernel[0] * kernel[1] > (1 << 24)) {
    throw Error(
        {.code = Code::size_overflow,
         .message =
             cat("pooling takes sides up to 2^30 and windows up to 2^24 pixels, and the bottom is ",
                 x.shape()),
         .help = "pool in two layers"});
  }
  const bool rounds_up = o.text("round_mode") == "CEIL" && o.flag("ceil_mode");
  if (o.has("round_mode") && o.has("ceil_mode"))
    o.refuse("ceil_mode", "both round_mode and ceil_mode are set", "keep one of the two");
  for (int a = 0; a < 2; ++a) {
    if (pad[a] >= kernel[a])
      o.refuse("pad", cat("pad is ", pad[a], ", and the kernel ", kernel[a]),
               "pad must be smaller than the kernel");
    const int64_t in = x.dim(2 + a);
    const int64_t reach = in + 2 * pad[a] - kernel[a] + (rounds_up ? stride[a] - 1 : 0);
    if (reach < 0) {
      x.mismatch(cat("the kernel spans ", kernel[a], ", and the bottom ", x.shape(), " only ",
                     in + 2 * pad[a], " with its padding"),
                 "use a smaller kernel_size, global_pooling, or larger inputs");
    }
    int64_t out = reach / stride[a] + 1;
    if (pad[0] + pad[1] > 0 && (out - 1) * stride[a] >= in + pad[a]) --out;
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    Axis& axis = a == 0 ? v_ : h_;
    axis = {narrow(in), narrow(out), narrow(kernel[a]), narrow(stride[a]), narrow(pad[a])};
  }
}

Port Pooler::declare_winners(Setup& s, const Shape& pooled) const {
  return s.scratch(pooled).typed(small_window() ? Type::u8 : Type::f32).channels_last();
}

void Pooler::forward(Run& r, const Tensor& bottom, const Tensor& top, const Tensor& winners) const {
  const Tensor x = pixels(bottom);
  const Tensor y = pixels(top);
  if (tuned_for_cpu(r, x) && x.dim(3) >= kLeastTunedChannels)
    return find_winners(x, y.data<float>(), winners.data<uint8_t>());
  with_channel_packs(r, x, [&]<class T, int N>() {
    const Shape grid = y.shape().with(3, ceil_div(y.dim(3), N));
    if (!is_max_) return r.for_each(grid, MeanForward<T, N>{x, y, v_, h_});
    if constexpr (N > 1) {
      const bool all_real = v_.start(v_.out - 1) < v_.in && h_.start(h_.out - 1) < h_.in;
      const int span = all_real && std::max(x.count(), y.count()) <= INT32_MAX
                           ? std::max(v_.kernel, h_.kernel)
                           : 0;
      if (span == 2)
        return r.for_each(grid, MaxForward<T, N, uint8_t, 2>{x, y, pixels(winners), v_, h_});
      if (span == 3)
        return r.for_each(grid, MaxForward<T, N, uint8_t, 3>{x, y, pixels(winners), v_, h_});
    }
    small_window() ? r.for_each(grid, MaxForward<T, N, uint8_t>{x, y, pixels(winners), v_, h_})
                   : r.for_each(grid, MaxForward<T, N, float>{x, y, pixels(winners), v_, h_});
  });
}

void Pooler::backward(Run& r, const Tensor& top_diff, const Tensor& winners,
                      const Tensor& bottom_diff) const {
  const Tensor dy = pixels(top_diff);
  const Tensor dx = pixels(bottom_diff);
  if (tuned_for_cpu(r, dx))
    return scatter_to_winners(dy.data<float>(), winners.data<uint8_t>(), dx);
  with_channel_packs(r, dx, [&]<class T, int N>() {
    const Shape grid = dx.shape().with(3, ceil_div(dx.dim(3), N));
    if (!is_max_) return r.for_each(grid, MeanBackward<T, N>{dy, dx, v_, h_});
    if constexpr (N > 1) {
      const int64_t span =
          small_window() && std::max(dx.count(), dy.count()) <= INT32_MAX
              ? std::max(ceil_div(v_.kernel, v_.stride), ceil_div(h_.kernel, h_.stride))
              : 0;
      if (span == 1)
        return r.for_each(grid, MaxBackward<T, N, uint8_t, 1>{dy, pixels(winners), dx, v_, h_});
      if (span == 2)
        return r.for_each(grid, MaxBackward<T, N, uint8_t, 2>{dy, pixels(winners), dx, v_, h_});
      if (span == 3)
        return r.for_each(grid, MaxBackward<T, N, uint8_t, 3>{dy, pixels(winners), dx, v_, h_});
    }
    small_window() ? r.for_each(grid, MaxBackward<T, N, uint8_t>{dy, pixels(winners), dx, v_, h_})
                   : r.for_each(grid, MaxBackward<T, N, float>{dy, pixels(winners), dx, v_, h_});
  });
}

void Pooler::write_mask(Run& r, const Tensor& winners, const Tensor& mask) const {
  small_window() ? r.for_each(mask.shape(), WriteMask<uint8_t>{winners, mask, v_, h_})
                 : r.for_each(mask.shape(), WriteMask<float>{winners, mask, v_, h_});
}

// Runtimes disagree on ceil_mode, so it is spelt as padding.
OnnxWriter::Names Pooler::to_onnx(OnnxWriter& w, int tops) const {
  const auto inside = [](const Axis& a) {  // windows that reach the image
    return std::min(a.out, (a.in + a.pad - 1) / a.stride + 1);
  };
  const auto end_pad = [&](const Axis& a) {
    return std::max(a.start(inside(a) - 1) + a.kernel - a.in, 0);
  };
  const bool padded = v_.pad + h_.pad > 0;
  OnnxWriter::Attributes attributes = {
      {"kernel_shape", Integers{v_.kernel, h_.kernel}},
      {"strides", Integers{v_.stride, h_.stride}},
      {"pads", Integers{v_.pad, h_.pad, end_pad(v_), end_pad(h_)}}};
  if (!is_max_) attributes.emplace_back("count_include_pad", padded ? 1 : 0);
  OnnxWriter::Names y =
      w.graph.node(is_max_ ? "MaxPool" : "AveragePool", w.bottoms(), attributes, tops);
  if (!is_max_ && padded && (end_pad(v_) > v_.pad || end_pad(h_) > h_.pad)) {
    Array corrections{{inside(v_), inside(h_)}, {}};
    for (int row = 0; row < inside(v_); ++row) {
      for (int column = 0; column < inside(h_); ++column) {
        corrections.values.push_back(static_cast<float>(v_.kernel * h_.kernel) /
                                     static_cast<float>(v_.counted(row) * h_.counted(column)));
      }
    }
    y[0] = w.op("Mul", {y[0], w.graph.constant(corrections)});
  }
  // ONNX counts the winners' places through the whole blob.
  if (tops > 1) y[1] = w.as_floats(w.op("Mod", {y[1], w.integers({w.in().count(2)})}));
  if (inside(v_) == v_.out && inside(h_) == h_.out) return y;
  if (tops > 1) {
    w.refuse("the mask of a window outside the image has no ONNX form",
             "remove the second top, or set round_mode: FLOOR");
  }
  const Integers pads = {0, 0, 0, 0, 0, 0, v_.out - inside(v_), h_.out - inside(h_)};
  return {w.op("Pad", {y[0], w.integers(pads)})};
}

}  // namespace mini
