// LSTM and RNN. Time is axis 0, and the second bottom, `cont`, multiplies the state before each
// step: 0 starts a new sequence.
//
// What does not depend on the state is one product over all steps. A step is then a product and a
// kernel. Its matrices are temporaries, not slices, since cuBLAS is promised aligned memory.
#include "layers/dense/sum_rows.h"
#include "layers/neuron/sigmoid.h"

namespace mini {
namespace {

using Name = OnnxWriter::Name;
using Names = OnnxWriter::Names;

// A cell turns the sums z of its gates into a hidden value, and moves its own memory on. Given the
// gradients of both, retreat() puts z's in z, and that of the memory before the step in `dmemory`.
struct LstmCell {
  static constexpr int kGates = 4;  // input, forget, output, candidate
  static constexpr bool kHasMemory = true;
  static constexpr bool kHasReadout = false;

  MINI_KERNEL static float advance(const float (&z)[kGates], float cont, float& memory) {
    memory = cont * sigmoid(z[1]) * memory + sigmoid(z[0]) * tanhf(z[3]);
    return sigmoid(z[2]) * tanhf(memory);
  }

  MINI_KERNEL static void retreat(float (&z)[kGates], float cont, float before, float dh,
                                  float& dmemory) {
    const float i = sigmoid(z[0]);
    const float f = sigmoid(z[1]);
    const float o = sigmoid(z[2]);
    const float g = tanhf(z[3]);
    const float squashed = tanhf(cont * f * before + i * g);
    const float dc = dmemory + dh * o * (1 - squashed * squashed);
    z[0] = dc * g * i * (1 - i);
    z[1] = dc * cont * before * f * (1 - f);
    z[2] = dh * squashed * o * (1 - o);
    z[3] = dc * i * (1 - g * g);
    dmemory = dc * cont * f;
  }

  static Names to_onnx(OnnxWriter& w, const Name& sums, const Names& states) {
    const Names z = w.graph.node("Split", {sums}, {{"axis", 1}}, kGates);
    const auto gated = [&](int gate, const Name& x) {
      return w.op("Mul", {w.op("Sigmoid", {z[gate]}), x});
    };
    const Name memory = w.op("Add", {gated(1, states[1]), gated(0, w.op("Tanh", {z[3]}))});
    return {gated(2, w.op("Tanh", {memory})), memory};
  }
};

// Its top is tanh(W h + b).
struct RnnCell {
  static constexpr int kGates = 1;
  static constexpr bool kHasMemory = false;
  static constexpr bool kHasReadout = true;

  MINI_KERNEL static float advance(const float (&z)[kGates], float /*cont*/, float& /*memory*/) {
    return tanhf(z[0]);
  }

  MINI_KERNEL static void retreat(float (&z)[kGates], float /*cont*/, float /*before*/, float dh,
                                  float& /*dmemory*/) {
    const float h = tanhf(z[0]);
    z[0] = dh * (1 - h * h);
  }

  static Names to_onnx(OnnxWriter& w, const Name& sums, const Names& /*states*/) {
    return {w.op("Tanh", {sums})};
  }
};

struct AddToEachStep {
  View<const float, 2> terms;
  View<float, 3> sums;

  MINI_KERNEL void operator()(int64_t t, int64_t n, int64_t k) const {
    sums(t, n, k) += terms(n, k);
  }
};

// What step t multiplies by the recurrent weights: `next` for that product, `fed` for backward.
struct FeedFirstStep {
  View<const float, 2> cont, h;
  View<float, 3> fed;
  View<float, 2> next;

  MINI_KERNEL void operator()(int64_t n, int64_t j) const {
    const float value = cont(0, n) * h(n, j);
    fed(0, n, j) = value;
    next(n, j) = value;
  }
};

template <class Cell>
struct Advance {
  View<const float, 2> cont, product;
  View<float, 3> sums, hidden, fed, memories;
  View<float, 2> next, h, memory;
  int64_t t;

  MINI_KERNEL void operator()(int64_t n, int64_t j) const {
    float z[Cell::kGates];
    MINI_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      const int64_t k = gate * h.dim(1) + j;
      z[gate] = sums(t, n, k) + product(n, k);
      sums(t, n, k) = z[gate];
    }
    float held = 0;
    if constexpr (Cell::kHasMemory) {
      held = memory(n, j);
      memories(t, n, j) = held;
    }
    const float value = Cell::advance(z, cont(t, n), held);
    if constexpr (Cell::kHasMemory) memory(n, j) = held;
    hidden(t, n, j) = value;
    if (t + 1 == cont.dim(0)) {
      h(n, j) = value;
    } else {
      fed(t + 1, n, j) = cont(t + 1, n) * value;
      next(n, j) = cont(t + 1, n) * value;
    }
  }
};

// `later` is the gradient of what step t + 1 was fed, or of the last hidden state.
template <class Cell>
struct Retreat {
  View<const float, 2> cont, later;
  View<const float, 3> sums, memories, dhidden;
  View<float, 3> dsums;
  View<float, 2> dstep, dmemory;
  int64_t t;

  MINI_KERNEL void operator()(int64_t n, int64_t j) const {
    float z[Cell::kGates];
    MINI_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) z[gate] = sums(t, n, gate * later.dim(1) + j);
    const float dh = dhidden(t, n, j) + later(n, j) * (t + 1 < cont.dim(0) ? cont(t + 1, n) : 1);
    float before = 0;
    float dheld = 0;
    if constexpr (Cell::kHasMemory) {
      before = memories(t, n, j);
      dheld = dmemory(n, j);
    }
    Cell::retreat(z, cont(t, n), before, dh, dheld);
    if constexpr (Cell::kHasMemory) dmemory(n, j) = dheld;
    MINI_UNROLL
    for (int gate = 0; gate < Cell::kGates; ++gate) {
      dsums(t, n, gate * later.dim(1) + j) = z[gate];
      dstep(n, gate * later.dim(1) + j) = z[gate];
    }
  }
};

struct FirstStateGradient {
  View<const float, 2> cont, dfed;
  View<float, 2> dh;

  MINI_KERNEL void operator()(int64_t n, int64_t j) const { dh(n, j) = cont(0, n) * dfed(n, j); }
};

struct Squash {
  MINI_KERNEL float operator()(float x) const { return tanhf(x); }
};

struct SquashGradient {
  MINI_KERNEL float operator()(float dy, float y) const { return dy * (1 - y * y); }
};

// [steps, streams, k] as a matrix.
Tensor rows(const Tensor& sequence) { return sequence.reshaped({-1, sequence.dim(-1)}); }

// The gradients of z = x w', as far as they are wanted.
void product_gradients(Run& r, const Tensor& dz, Slot x, Slot w) {
  if (const Tensor dx = r.at(x.diff()); dx.wanted()) r.multiply({rows(dx), dz, r.at(w)});
  if (const Tensor dw = r.at(w.diff()); dw.wanted()) r.multiply({dw, dz, rows(r.at(x)), true});
}

template <class Cell>
class Recurrent : public Layer {
  static constexpr int kStates = Cell::kHasMemory ? 2 : 1;  // hidden, and memory
  static constexpr Slot kX{Role::bottom, 0}, kCont{Role::bottom, 1}, kStatic{Role::bottom, 2};

  void setup(Setup& s) override {
    const Options o = s.options("recurrent_param");
    o.hint("debug_info");
    const Extent width = o.extent("num_output");
    exposed_ = o.flag("expose_hidden");
    has_static_ = s.bottom_count() > 2 + (exposed_ ? kStates : 0);
    const Port x = s.bottom(0).min_rank(2).time_first();
    const Shape time = x.shape().slice(0, 2);
    x.seen_as(time + Shape{x.shape().count(2)});
    declare_cont(s, time);
    declare_weights(s, o, x, width);
    const Port y = s.top(0, time + Shape{width}).sized_by(2, width);
    state_ = {time[1], width};
    for (int k = 0; k < kStates; ++k) declare_state(s, k);

    sums_ = s.scratch(time + Shape{Cell::kGates * width});
    fed_ = s.scratch(y.shape());
    hidden_ = Cell::kHasReadout ? s.scratch(y.shape()) : y;
    std::vector<Slot> kept = {kX, kCont, sums_, fed_};
    if (has_static_) kept.push_back(kStatic);
    if (Cell::kHasMemory) kept.push_back(memories_ = s.scratch(y.shape()));
    if (Cell::kHasReadout) kept.insert(kept.end(), {hidden_, y});
    s.backward_reads(kept);
  }

  // Checked in release mode too: a cont above 1 gives no NaN that a replay could explain.
  static void declare_cont(Setup& s, const Shape& time) {
    s.bottom(1)
        .rank(2)
        .shaped(time, "give one cont for each step of each stream: time is axis 0")
        .no_gradient();
    s.node().port(kCont).contracts.push_back(
        {.kind = Contract::Kind::targets,
         .domain = {0, 1},
         .help = "the second bottom is 0 where a sequence starts, and 1 where it goes on"});
  }

  void declare_weights(Setup& s, const Options& o, const Port& x, int64_t width) {
    const int64_t gates = Cell::kGates * width;
    const auto weights = [&](int64_t outputs, int64_t inputs) {
      return s.param({outputs, inputs}, o.child("weight_filler"));
    };
    w_x_ = weights(gates, x.shape().count(2)).named("weight_x");
    bias_ = s.param({gates}, o.child("bias_filler")).named("bias");
    if (has_static_) {
      const Port fixed = s.bottom(2).min_rank(1);
      fixed.shaped(fixed.shape().with(0, x.dim(1)), "a static input has one row for each stream")
          .seen_as({x.dim(1), fixed.shape().count(1)});
      w_static_ = weights(gates, fixed.shape().count(1)).named("weight_static");
    }
    w_h_ = weights(gates, width).named("weight_h");
    if (!Cell::kHasReadout) return;
    s.flat_at_zero();  // its two sets of weights wait for each other
    w_out_ = weights(width, width).named("weight_out");
    bias_out_ = s.param({width}, o.child("bias_filler")).named("bias_out");
  }

  void declare_state(Setup& s, int k) {
    if (!exposed_) {
      states_[k] = s.scratch(state_).carried();
      return;
    }
    const Shape given = Shape{1} + state_;
    s.bottom(first_state(k))
        .shaped(given, "a first state has the shape [1, streams, num_output]")
        .seen_as(state_);
    states_[k] = s.top(1 + k, given).seen_as(state_);
  }

  void forward(Run& r) const override {
    const Tensor sums = r.at(sums_);
    const Tensor product = r.temporary(sums.shape().slice(1));
    const Tensor next = r.temporary(state_);
    r.multiply({rows(sums), rows(r.at(kX)), r.at(w_x_), false, true, r.at(bias_)});
    if (has_static_) {
      r.multiply({product, r.at(kStatic), r.at(w_static_), false, true});
      r.for_each(sums.shape(), AddToEachStep{product, sums});
    }
    for (int k = 0; exposed_ && k < kStates; ++k)
      r.map(r.at(states_[k]), Identity{}, r.bottom(first_state(k)));
    r.for_each(state_, FeedFirstStep{r.at(kCont), r.at(states_[0]), r.at(fed_), next});

    Advance<Cell> step{.cont = r.at(kCont),
                       .product = product,
                       .sums = sums,
                       .hidden = r.at(hidden_),
                       .fed = r.at(fed_),
                       .next = next,
                       .h = r.at(states_[0])};
    if constexpr (Cell::kHasMemory) {
      step.memories = r.at(memories_);
      step.memory = r.at(states_[1]);
    }
    for (step.t = 0; step.t < sums.dim(0); ++step.t) {
      r.multiply({product, next, r.at(w_h_), false, true});
      r.for_each(state_, step);
    }
    if (!Cell::kHasReadout) return;
    r.multiply({rows(r.top(0)), rows(r.at(hidden_)), r.at(w_out_), false, true, r.at(bias_out_)});
    r.map(r.top(0), Squash{}, r.top(0));
  }

  void backward(Run& r) const override {
    const Tensor dsums = r.temporary(r.at(sums_).shape());
    const Tensor dstep = r.temporary(dsums.shape().slice(1));
    through_time(r, Cell::kHasReadout ? readout_gradients(r) : r.top_diff(0), dsums, dstep);
    product_gradients(r, rows(dsums), kX, w_x_);
    sum_rows(r, rows(dsums), r.at(bias_.diff()));
    r.multiply({r.at(w_h_.diff()), rows(dsums), rows(r.at(fed_)), true});
    if (!has_static_) return;
    sum_rows(r, dsums.reshaped({dsums.dim(0), -1}), dstep);
    product_gradients(r, dstep, kStatic, w_static_);
  }

  // Returns the gradient of the hidden values.
  Tensor readout_gradients(Run& r) const {
    const Tensor dz = r.temporary(r.top(0).shape());
    Tensor dhidden = r.temporary(dz.shape());
    r.map(dz, SquashGradient{}, r.top_diff(0), r.top(0));
    r.multiply({rows(dhidden), rows(dz), r.at(w_out_)});
    r.multiply({r.at(w_out_.diff()), rows(dz), rows(r.at(hidden_)), true});
    sum_rows(r, rows(dz), r.at(bias_out_.diff()));
    return dhidden;
  }

  // Carried state takes no gradient from the next pass, and gives none to the last.
  void through_time(Run& r, const Tensor& dhidden, const Tensor& dsums, const Tensor& dstep) const {
    Tensor dstates[kStates];
    for (int k = 0; k < kStates; ++k) {
      dstates[k] = r.temporary(state_);
      exposed_ ? r.map(dstates[k], Identity{}, r.top_diff(1 + k)) : r.map(dstates[k], Constant{0});
    }
    Retreat<Cell> step{.cont = r.at(kCont),
                       .later = dstates[0],
                       .sums = r.at(sums_),
                       .dhidden = dhidden,
                       .dsums = dsums,
                       .dstep = dstep};
    if constexpr (Cell::kHasMemory) {
      step.memories = r.at(memories_);
      step.dmemory = dstates[1];
    }
    for (step.t = dsums.dim(0) - 1; step.t >= 0; --step.t) {
      r.for_each(state_, step);
      if (step.t > 0 || exposed_) r.multiply({dstates[0], dstep, r.at(w_h_)});
    }
    if (!exposed_) return;
    r.for_each(state_, FirstStateGradient{r.at(kCont), dstates[0], r.bottom_diff(first_state(0))});
    if constexpr (Cell::kHasMemory) r.map(r.bottom_diff(first_state(1)), Identity{}, dstates[1]);
  }

  // Unrolled, since ONNX's own operators cannot start a new sequence at any step, as `cont` does.
  void to_onnx(OnnxWriter& w) const override {
    const int64_t steps = w.in()[0];
    const auto product = [&](const Names& x_w_and_addend) {
      return w.op("Gemm", x_w_and_addend, {{"transB", 1}});
    };
    const auto at_each_step = [&](const Name& x, Slot weights, Slot bias) {
      const Shape& size = w.param_shape(weights.index);
      const Name flat =
          product({w.reshape(x, {-1, size[1]}), w.param(weights.index), w.param(bias.index)});
      return w.reshape(flat, {steps, -1, size[0]});
    };
    Names states;
    for (int k = 0; exposed_ && k < kStates; ++k)
      states.push_back(w.reshape(w.bottom(first_state(k)), {-1, state_[1]}));
    if (!exposed_) {
      const Name shape = w.op("Concat", {w.size(0, 1), w.integers({state_[1]})}, {{"axis", 0}});
      states.assign(kStates, w.op("Expand", {w.scalar(0), shape}));
    }
    Name sums = at_each_step(w.bottom(0), w_x_, bias_);
    if (has_static_)
      sums =
          w.op("Add", {sums, product({w.op("Flatten", {w.bottom(2)}), w.param(w_static_.index)})});
    const Name weights = w.param(w_h_.index);
    const Name conts = w.op("Unsqueeze", {w.bottom(1), w.integers({2})});
    const Name time_axis = w.integers({0});

    Names hidden;
    for (int64_t t = 0; t < steps; ++t) {
      const Name now = w.graph.constant({}, {t});
      const Name cont = w.op("Gather", {conts, now});
      for (Name& state : states) state = w.op("Mul", {state, cont});
      states = Cell::to_onnx(w, product({states[0], weights, w.op("Gather", {sums, now})}), states);
      hidden.push_back(w.op("Unsqueeze", {states[0], time_axis}));
    }
    const Name all = w.op("Concat", hidden, {{"axis", 0}});
    w.top(0, Cell::kHasReadout ? w.op("Tanh", Names{at_each_step(all, w_out_, bias_out_)}) : all);
    for (int k = 0; exposed_ && k < kStates; ++k)
      w.top(1 + k, w.op("Unsqueeze", {states[k], time_axis}));
  }

  int first_state(int k) const { return (has_static_ ? 3 : 2) + k; }

  bool exposed_ = false;
  bool has_static_ = false;
  Shape state_;  // streams, width
  Slot w_x_, bias_, w_static_, w_h_, w_out_, bias_out_;
  Slot states_[kStates];                 // carried scratch, or the tops that expose it
  Slot sums_, fed_, hidden_, memories_;  // for each step; memories are from before it
};
MINI_REGISTER_LAYER("LSTM", Recurrent<LstmCell>)
    .doc(
        "A long short-term memory over axis 0, with its gates in the order input, forget, "
        "output and candidate. Bottom 1 is 0 where a sequence starts and 1 where it goes on. A "
        "further bottom is an input for every step. The state carries over to the next batch, "
        "without a gradient, and only if this one had no fault. Each test net has its own. With"
        " `expose_hidden` the state comes from the last bottoms and goes to the last tops "
        "instead. It computes in f32 or tf32, also under `--precision bf16`.")
    .example("recurrent_param { num_output: 3 }", {{4, 2, 5}, {4, 2}})
    .example("recurrent_param { num_output: 3 expose_hidden: true }",
             {{3, 2, 2, 2}, {3, 2}, {2, 4}, {1, 2, 3}, {1, 2, 3}}, 3);
MINI_REGISTER_LAYER("RNN", Recurrent<RnnCell>)
    .doc(
        "`h = tanh(weight_x * x + weight_h * h + bias)` and `y = tanh(weight_out * h + "
        "bias_out)` over axis 0. Its bottoms and its state are as in LSTM.")
    .example("recurrent_param { num_output: 3 }", {{1, 2, 5}, {1, 2}, {2, 2}})
    .example("recurrent_param { num_output: 4 expose_hidden: true }",
             {{3, 2, 2}, {3, 2}, {1, 2, 4}}, 2);

}  // namespace
}  // namespace mini
