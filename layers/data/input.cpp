// Tops that come from no dataset: Input is filled by the caller, DummyData by fillers.
#include "layers/built_in.h"

namespace mini {
namespace {

// The entry for top i in a list that has one for each top, or one for all.
template <class T>
const T& entry_for(const Setup& s, int i, const std::vector<T>& list, const Options& o,
                   std::string_view field) {
  if (list.size() != 1 && std::ssize(list) != s.top_count()) {
    o.refuse(field,
             cat("the layer has ", counted(s.top_count(), "top"), " and ", list.size(), ' ', field),
             cat("give one ", field, ", or one for each top"));
  }
  return list[list.size() == 1 ? 0 : i];
}

class Input : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("input_param");
    const std::vector<Options> shapes = o.children("shape");
    s.node().is_input = true;
    for (int i = 0; i < s.top_count(); ++i) {
      const std::optional<Shape>& given = s.node().given_shapes[i];
      s.top(i, given ? *given : Shape(entry_for(s, i, shapes, o, "shape").integers("dim")));
    }
    if (s.top_count() == 0) s.top(0, {});
  }
};
MINI_REGISTER_LAYER("Input", Input)
    .doc(
        "Its tops are filled by `mini_run` or by [your program](embedding.md). `mini_train` and"
        " `mini_test` refuse it.")
    .example("input_param { shape { dim: 3 } }", {});

class MemoryData : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("memory_data_param");
    const Shape images = {o.extent("batch_size"), o.extent("channels"), o.extent("height"),
                          o.extent("width")};
    s.node().is_input = true;
    for (int i = 0; i < std::clamp(s.top_count(), 1, 2); ++i) {
      const bool given = i < s.top_count() && s.node().given_shapes[i];
      s.top(i, given ? *s.node().given_shapes[i] : images.slice(0, i == 0 ? 4 : 1));
    }
  }
};
MINI_REGISTER_LAYER("MemoryData", MemoryData)
    .doc("An Input of images, and with a second top of their labels.")
    .example("memory_data_param { batch_size: 2 channels: 3 height: 4 width: 5 }", {}, 2);

struct Draw {
  Filler filler;
  BatchRandom random;
  int top;

  MINI_KERNEL float operator()(Offset at) const {
    return filler(random.stream().fork(top), at.value);
  }
};

// A draw takes long, so on a GPU each has a thread of its own.
struct DrawEach {
  Draw draw;
  View<Real, 1> out;

  MINI_KERNEL void operator()(int64_t i) const { out(i) = draw(Offset{i}); }
};

// The same draws for the usual filler, at the speed of memory: a thread forks its stream once.
struct DrawNormals {
  static constexpr int64_t kLanes = 32;
  static constexpr int kRuns = 4;

  Draw draw;
  AnyReals out;
  int64_t count;

  struct Stream {
    const DrawNormals& all;
    Random random;

    template <int N>
    MINI_KERNEL void at(int64_t first) const {
      Pack<N> values;
      MINI_UNROLL
      for (int k = 0; k < N; ++k)
        values[k] = all.draw.filler.base + all.draw.filler.spread * random.normal(first + k);
      all.out.store(values, first);
    }
  };

  MINI_KERNEL void operator()(int64_t block, int64_t lane) const {
    const Stream stream{*this, draw.random.stream().fork(draw.top)};
    for (int run = 0; run < kRuns; ++run)
      AnyReals::cover(stream, (block * kRuns + run) * kLanes + lane, count);
  }
};

struct SumRow {
  Draw draw;
  View<float, 1> sums;

  MINI_KERNEL float operator()(int64_t row, int64_t i) const {
    return draw(Offset{row * draw.filler.span + i});
  }
  MINI_KERNEL void finish(int64_t row, float total) const { sums(row) = total; }
};

struct DrawShares {
  Draw draw;
  const float* sums;

  MINI_KERNEL float operator()(Offset at) const {
    return draw(at) / sums[at.value / draw.filler.span];
  }
};

class DummyData : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("dummy_data_param");
    const std::vector<Options> fillers = o.children("data_filler");
    for (int i = 0; i < s.top_count(); ++i) {
      const Shape shape = shape_of(s, o, i);
      const Port top = s.top(i, shape).no_gradient();
      fillers_.push_back(fillers.empty()
                             ? Filler{}
                             : Filler::from(entry_for(s, i, fillers, o, "data_filler"), shape));
      // Independent draws look the same in any layout, so images are made as convolutions take
      // them.
      const Filler::Kind kind = fillers_.back().kind;
      if (shape.rank() == 4 && (kind == Filler::Kind::gaussian || kind == Filler::Kind::uniform))
        top.any_type().channels_last();
    }
    if (s.top_count() == 0) s.top(0, {});
  }

  static Shape shape_of(const Setup& s, const Options& o, int i) {
    if (!o.has("num"))
      return Shape(entry_for(s, i, o.children("shape"), o, "shape").integers("dim"));
    std::vector<int64_t> dims;
    for (const char* field : {"num", "channels", "height", "width"})
      dims.push_back(entry_for(s, i, o.integers(field), o, field));
    return Shape(dims);
  }

  void forward(Run& r) const override {
    for (int i = 0; i < std::ssize(fillers_); ++i) {
      const Draw draw{fillers_[i], r.random(), i};
      if (draw.filler.kind == Filler::Kind::gaussian && draw.filler.density >= 1 &&
          r.top(i).count() > (1 << 20)) {
        const int64_t count = r.top(i).count();
        r.for_each({ceil_div(count, DrawNormals::kLanes * DrawNormals::kRuns * AnyReals::kWidth),
                    DrawNormals::kLanes},
                   DrawNormals{draw, AnyReals(r.top(i)), count});
        continue;
      }
      if (draw.filler.kind != Filler::Kind::positive_unitball) {
        r.on_gpu() ? r.for_each({r.top(i).count()}, DrawEach{draw, r.top(i).as_stored({-1})})
                   : r.map(r.top(i), draw);
        continue;
      }
      const Tensor sums = r.temporary({r.top(i).count() / draw.filler.span});
      r.reduce(sums.count(), draw.filler.span, SumRow{draw, sums});
      r.map(r.top(i), DrawShares{draw, sums.data<float>()});
    }
  }

  // One with random fillers has become an input.
  void to_onnx(OnnxWriter& w) const override {
    const std::vector<Options> given = w.options("dummy_data_param").children("data_filler");
    for (int i = 0; i < std::ssize(fillers_); ++i) {
      const float value = given.empty() ? 0 : given[i % given.size()].real("value");
      w.top(i, w.op("Expand", {w.scalar(value), w.integers(w.out(i).dims())}));
    }
  }

  std::vector<Filler> fillers_;
};

bool has_constant_fillers(const Options& layer) {
  for (const Options& filler : layer.child("dummy_data_param").children("data_filler")) {
    if (filler.text("type") != "constant") return false;
  }
  return true;
}

MINI_REGISTER_LAYER("DummyData", DummyData)
    .traits({.is_constant = has_constant_fillers})
    .doc("Fills each top from its `data_filler`, afresh for each batch.")
    .example("dummy_data_param { num: 1 channels: 2 height: 3 width: 4 }", {})
    .example(
        "dummy_data_param { shape { dim: [2, 3, 4, 5] } data_filler { type: 'gaussian' } "
        "data_filler { type: 'positive_unitball' } }",
        {}, 2);

}  // namespace
}  // namespace mini
