#include "layers/vision/narrow_input.h"

#include "core/formula/primitives.h"

namespace mini {
namespace {

constexpr int kRunPack = 8;
constexpr int64_t kMostUnfolded = 32;

// Where the elements of a pack lie in their block. Those that only pad it are in no row.
struct alignas(16) Places {
  int row[kRunPack], along[kRunPack];
};

// Folds images, and also weights: they are images too, one for each output. A row of `in` is all of
// its pixels' channels, so a row of a block is one run of it.
template <class T>
struct FoldRuns {
  View32<const T, 1> in;
  View32<T, 4> out;
  int height, width;
  int block_rows, block_run;
  int row_step, run_step;
  int row_pad, run_pad;
  const Places* places = nullptr;

  MINI_KERNEL void operator()(int n, int y, int x, int pack) const {
    const Places own = places[pack];
    Pack<kRunPack> values;
    MINI_UNROLL
    for (int k = 0; k < kRunPack; ++k) {
      const unsigned v = y * row_step - row_pad + own.row[k];
      const unsigned h = x * run_step - run_pad + own.along[k];
      const bool real = (v < static_cast<unsigned>(height)) & (h < static_cast<unsigned>(width));
      values[k] = in.template load_if<1>(real, (n * height + v) * width + h)[0];
    }
    out.store(values, n, y, x, pack * kRunPack);
  }
};

// The same for f32 on a CPU, which copies whole runs. The shapes bound every access.
void fold_by_runs(const FoldRuns<float>& f, const Tensor& in, const Tensor& out) {
  const int64_t lines = out.dim(0) * out.dim(1);
  const int64_t height = out.dim(1);
  const int64_t width = out.dim(2);
  const int64_t depth = out.dim(3);
  const float* images = in.data<float>();
  auto* all = out.data<float>();
  const int64_t padded = (width - 1) * f.run_step + round_up(f.block_run, kRunPack);
#pragma omp parallel if (lines * width > cpu::kSerialWork)
  {
    // Runs are copied in whole packs, and the next run overwrites what is too much.
    std::vector<float> rows(f.block_rows * padded);
    std::vector<float> blocks(width * depth + kRunPack);
#pragma omp for
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t kept = std::clamp<int64_t>(padded - f.run_pad, 0, f.width);
      for (int64_t row = 0; kept > 0 && row < f.block_rows; ++row) {
        const int64_t v = line % height * f.row_step - f.row_pad + row;
        float* to = rows.data() + row * padded + f.run_pad;
        v < 0 || v >= f.height
            ? std::fill_n(to, kept, 0.0F)
            : std::copy_n(images + (line / height * f.height + v) * f.width, kept, to);
      }
      for (int64_t x = 0; x < width; ++x) {
        float* to = blocks.data() + x * depth;
        for (int64_t row = 0; row < f.block_rows; ++row, to += f.block_run) {
          for (int64_t k = 0; k < f.block_run; k += kRunPack)
            store_pack(to + k,
                       load_pack<kRunPack>(rows.data() + row * padded + x * f.run_step + k));
        }
        store_pack(to, Pack<kRunPack>{});
      }
      std::copy_n(blocks.begin(), width * depth, all + line * width * depth);
    }
  }
}

struct UnfoldRuns {
  View<const Real, 4> folded;
  View<Real, 3> out;
  int block_rows, block_run;

  MINI_KERNEL void operator()(int n, int v, int h) const {
    out(n, v, h) =
        folded(n, v / block_rows, h / block_run, v % block_rows * block_run + h % block_run);
  }
};

struct FoldSizes {
  int64_t channels;
  Shape result;
  ConvShape::Axes block, step, pad;
};

void fold(Run& r) {
  const auto f = std::any_cast<FoldSizes>(r.context().constants<Call>().constants);
  const Tensor in = r.bottom(0);
  const Tensor out = r.top(0).as_stored(f.result);
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  with_type(in.type(), [&]<class T>() {
    FoldRuns<T> kernel{in.as_stored({-1}), out,
                       narrow(in.dim(1)),  narrow(in.dim(2)),
                       narrow(f.block[1]), narrow(f.block[2] * f.channels),
                       narrow(f.step[1]),  narrow(f.step[2] * f.channels),
                       narrow(f.pad[1]),   narrow(f.pad[2] * f.channels)};
    if constexpr (std::is_same_v<T, float>) {
      if (!r.on_gpu()) return fold_by_runs(kernel, in, out);
    }
    std::vector<Places> places(out.dim(3) / kRunPack);
    for (int i = 0; i < out.dim(3); ++i) {
      const int row = i / kernel.block_run;
      places[i / kRunPack].row[i % kRunPack] = row < kernel.block_rows ? row : INT32_MIN / 2;
      places[i / kRunPack].along[i % kRunPack] = i % kernel.block_run;
    }
    kernel.places = r.context().table(places);
    r.for_each(out.shape().with(3, std::ssize(places)), kernel);
  });
}

MINI_REGISTER_OP("fold", fold);

void unfold(Run& r) {
  const auto f = std::any_cast<FoldSizes>(r.context().constants<Call>().constants);
  r.for_each(f.result,
             UnfoldRuns{r.bottom(0), r.top(0).as_stored(f.result), static_cast<int>(f.block[1]),
                        static_cast<int>(f.block[2] * f.channels)});
}

MINI_REGISTER_OP("unfold", unfold);

Shape rows_of_weights(const ConvShape& s) {
  return {s.out_channels, s.kernel[1], s.kernel[2] * s.in_channels};
}
Shape folded_weights(const ConvShape& s) {
  return {s.out_channels, s.kernel[1], s.kernel[2], s.in_channels};
}

}  // namespace

std::optional<Folding> Folding::of(const ConvShape& s) {
  const bool planar = s.in[0] == 1 && s.out[0] == 1 && s.kernel[0] == 1 && s.pad[0] == 0 &&
                      s.in[1] > 1 && ConvShape::volume(s.in) < (1 << 28);
  if (!planar || s.in_channels > 4 || s.groups != 1 || ConvShape::volume(s.dilation) != 1 ||
      ConvShape::volume(s.kernel) == 1)
    return std::nullopt;
  const bool whole = s.in_channels * ConvShape::volume(s.kernel) <= kMostUnfolded;
  if (!whole &&
      (s.stride[1] * s.stride[2] == 1 || s.stride[1] > s.kernel[1] || s.stride[2] > s.kernel[2]))
    return std::nullopt;
  Folding f;
  f.given_ = s;
  f.block_ = whole ? s.kernel : s.stride;
  const int64_t depth = s.in_channels * f.block_[1] * f.block_[2];
  f.folded_ = {.batch = s.batch,
               .in_channels = round_up(depth, depth > 32 ? 32 : kRunPack),
               .out_channels = s.out_channels,
               .out = s.out};
  for (const int axis : {1, 2}) {
    f.folded_.kernel[axis] = ceil_div(s.kernel[axis], f.block_[axis]);
    f.folded_.in[axis] = s.out[axis] + f.folded_.kernel[axis] - 1;
  }
  return f;
}

Term Folding::fold_input(Term x, Type type) const {
  const ConvShape& s = given_;
  const FoldSizes fold{s.in_channels,
                       {s.batch, folded_.in[1], folded_.in[2], folded_.in_channels},
                       block_,
                       s.stride,
                       s.pad};
  return call({"fold",
               "fold",
               fold,
               {{{s.batch, s.in[1], s.in[2] * s.in_channels}, type}},
               {input_shape(), type, Layout::channels_last}},
              {x});
}

Term Folding::fold_weights(Term w, Type type) const {
  const Shape folded = folded_weights(folded_);
  return call({"fold",
               "fold weights",
               FoldSizes{given_.in_channels, folded, block_, block_, {}},
               {{rows_of_weights(given_), type}},
               {{folded[0], folded[3], folded[1], folded[2]}, type, Layout::channels_last}},
              {w});
}

Term Folding::unfold_weights(Term folded, Type type) const {
  const ConvShape& s = given_;
  const Format result{
      {s.out_channels, s.in_channels, s.kernel[1], s.kernel[2]}, type, Layout::channels_last};
  return call({"unfold",
               "unfold weights",
               FoldSizes{s.in_channels, rows_of_weights(s), block_},
               {{folded_weights(folded_), type}},
               result},
              {folded});
}

}  // namespace mini
