// The end of an iteration: check all that would be committed, latch the gate, and update behind it.
// Each step is one kernel for all of the parameters, which a table cuts into chunks.
#include "layers/built_in.h"

namespace mini {
namespace {

// A lane takes so many elements. A GPU wants many threads, and a CPU few lookups of the tensor.
constexpr int width_on(bool gpu) { return gpu ? 4 : 16; }
#ifdef __CUDA_ARCH__
constexpr int kWidth = width_on(true);
#else
constexpr int kWidth = width_on(false);
#endif

int64_t lanes_in_a_chunk(const Run& r) { return kChunk / width_on(r.on_gpu()); }

// A thread of the trial takes a few runs, each of which is the elements of two lanes.
constexpr int kRun = 2 * kWidth;
constexpr int kTrialRuns = 4;
constexpr int64_t kTrialLanes = kChunk / kRun / kTrialRuns;

// Tensors end to end, each in whole chunks. An Entry has a `count` and a `first_chunk`.
template <class Entry>
struct Chunks {
  const Entry* entries;
  const int32_t* owners;  // each chunk's entry
  int64_t count;

  static Chunks of(std::vector<Entry> entries, Run& r) {
    std::vector<int32_t> owners;
    for (int32_t k = 0; k < std::ssize(entries); ++k) {
      entries[k].first_chunk = std::ssize(owners);
      owners.insert(owners.end(), ceil_div(entries[k].count, kChunk), k);
    }
    return {r.context().table(entries), r.context().table(owners), std::ssize(owners)};
  }

  // Calls body.at<N>(entry, i) over one lane's elements of a chunk.
  template <class Body>
  MINI_KERNEL void cover(const Body& body, int64_t chunk, int64_t lane) const {
    const Entry entry = entries[owners[chunk]];
    const int64_t first = (chunk - entry.first_chunk) * kChunk + lane * kWidth;
    if (first + kWidth <= entry.count) return body.template at<kWidth>(entry, first);
    for (int64_t i = first; i < entry.count; ++i) body.template at<1>(entry, i);
  }
};

struct Values {
  AnyReals values;
  int64_t count;
  CaffeOrder order;
  int64_t first_chunk;
};

Chunks<Values> bottom_chunks(Run& r) {
  std::vector<Values> all;
  for (int k = 0, tensors = r.count(Role::bottom); k < tensors; ++k) {
    const Tensor& tensor = r.context().tensors[k];
    all.push_back({AnyReals(tensor), tensor.count(), CaffeOrder(tensor.format())});
  }
  return Chunks<Values>::of(std::move(all), r);
}

// False for NaN too.
template <int N>
MINI_KERNEL bool is_calm(const Pack<N>& x) {
  int calm = 1;
  MINI_UNROLL
  for (int k = 0; k < N; ++k) calm &= fabsf(x[k]) <= kCalm ? 1 : 0;
  return calm != 0;
}

struct CheckFinite {
  Chunks<Values> chunks;
  PassState* state;
  int step;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    chunks.cover(*this, chunk, lane);
  }

  template <int N>
  MINI_KERNEL void at(const Values& tensor, int64_t i) const {
    const Pack<N> x = tensor.values.load<N>(i);
    if (is_calm(x)) return;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      if (!is_finite(x[k]))
        state->pending.bad.report(step, tensor.first_chunk * kChunk + tensor.order(i + k), x[k]);
    }
  }
};

void check_finite(Run& r) {
  const Chunks chunks = bottom_chunks(r);
  r.for_each({chunks.count, lanes_in_a_chunk(r)},
             CheckFinite{chunks, r.context().state, r.context().step_number});
}
MINI_REGISTER_OP("check_finite", check_finite);

// In double, since the squares of finite gradients can overflow a float just when clipping matters.
struct GradientNorm {
  Chunks<Values> chunks;
  View<float, 1> norm;

  MINI_KERNEL double operator()(int64_t /*output*/, int64_t i) const {
    const Values& gradient = chunks.entries[chunks.owners[i / kChunk]];
    const int64_t offset = i - gradient.first_chunk * kChunk;
    const double g = offset < gradient.count ? gradient.values.load<1>(offset)[0] : 0;
    return g * g;
  }
  MINI_KERNEL void finish(int64_t /*output*/, double total) const {
    norm(0) = static_cast<float>(sqrt(total));
  }
};

void gradient_norm(Run& r) {
  const Chunks chunks = bottom_chunks(r);
  r.reduce(1, chunks.count * kChunk, GradientNorm{chunks, r.top(0)});
}
MINI_REGISTER_OP("gradient_norm", gradient_norm);

struct SetRate {
  Clock* clock;
  const int64_t* stepvalues;
  int64_t stepvalue_count;
  RateSchedule schedule;
  Optimizer optimizer;

  MINI_KERNEL void operator()(int64_t /*i*/) const {
    const int64_t iteration = clock->iteration;
    const bool waits = schedule.policy == RateSchedule::Policy::plateau;
    clock->rate =
        schedule.at(iteration, waits ? clock->drops
                                     : schedule.steps_at(iteration, stepvalues, stepvalue_count));
    if (!optimizer.is_adam()) return;
    const auto t = static_cast<double>(iteration + 1);
    const double spread = sqrt(1 - pow(double{optimizer.momentum2}, t));
    clock->correction = static_cast<float>(spread / (1 - pow(double{optimizer.momentum}, t)));
    // Caffe's Adam adds delta before the correction, and PyTorch's AdamW after it.
    clock->delta = static_cast<float>(optimizer.delta *
                                      (optimizer.kind == Optimizer::Kind::adamw ? spread : 1));
  }
};

void set_rate(Run& r) {
  const auto& rule = r.context().constants<UpdateRule>();
  r.for_each({1}, SetRate{r.top(0).data<Clock>(), r.context().table(rule.stepvalues),
                          std::ssize(rule.stepvalues), rule.schedule, rule.optimizer});
}
MINI_REGISTER_OP("set_rate", set_rate);

struct Gate {
  PassState* state;
  Clock* clock;

  MINI_KERNEL void operator()(int64_t /*i*/) const {
    state->latch(state->batch - 1);
    clock->open = state->faulted() ? 0 : 1;
    if (clock->open == 0) return;
    ++clock->iteration;
    clock->last_rate = clock->rate;
    clock->calm = 1;  // unless the update finds otherwise
  }
};

void gate(Run& r) { r.for_each({1}, Gate{r.context().state, r.top(0).data<Clock>()}); }
MINI_REGISTER_OP("gate", gate);

struct Param {
  float* weights;
  AnyReals gradient;
  float* history;
  float* second_history;
  int64_t count;
  float lr_mult;
  float decay;
  CaffeOrder order;
  int64_t first_chunk;
};

// What the check and the update share.
struct Arguments {
  Chunks<Param> chunks;
  Clock* clock;
  PassState* state;
  const float* norm;  // null unless gradients are clipped
  float clip;
  float iter_size;
  float calm_rate;  // the highest at which calm values cannot overflow; negative if there is none
  Optimizer optimizer;
  int step;
};

// With `Trial` it stores nothing, and reports what would not be finite. That needs more than the
// gradient only where some value is not calm.
template <Optimizer::Kind Rule, bool Trial>
struct Update {
  using Kind = Optimizer::Kind;
  static constexpr bool kTwoHistories =
      Rule == Kind::adam || Rule == Kind::adamw || Rule == Kind::adadelta;

  Arguments a;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    if constexpr (Trial) {
      if (is_quiet(chunk, lane)) return;
      for (int64_t run = lane; run < kChunk / kRun; run += kTrialLanes) {
        for (int half = 0; half < 2; ++half) a.chunks.cover(*this, chunk, 2 * run + half);
      }
    } else if (a.clock->open != 0) {
      a.chunks.cover(*this, chunk, lane);
    }
  }

  MINI_KERNEL bool starts_calm() const {
    return a.clock->calm != 0 && fabsf(a.clock->rate) <= a.calm_rate;
  }

  // The usual case of the trial, with all of a thread's loads in flight at once.
  MINI_KERNEL bool is_quiet(int64_t chunk, int64_t lane) const {
    const Param& param = a.chunks.entries[a.chunks.owners[chunk]];
    const int64_t first = (chunk - param.first_chunk) * kChunk;
    bool calm = starts_calm();
    detail::knowing(param.gradient.type, [&] {
      MINI_UNROLL
      for (int64_t turn = 0; turn < kChunk / kRun; turn += kTrialLanes) {
        const int64_t i = first + (turn + lane) * kRun;
        const bool whole = i + kRun <= param.count;
        calm &= (whole | (i >= param.count)) &
                is_calm(detail::load_reals<kRun>(param.gradient.at(whole ? i : 0),
                                                 param.gradient.type, whole));
      }
    });
    return calm;
  }

  template <int N>
  MINI_KERNEL void at(const Param& param, int64_t i) const {
    const float base_rate = a.clock->rate;
    const float correction = a.clock->correction;
    const float delta = a.clock->delta;
    const Pack<N> gradient = param.gradient.load<N>(i);
    if constexpr (Trial) {
      if (starts_calm() && is_calm(gradient)) return;
      MINI_UNROLL
      for (int k = 0; k < N; ++k) note(0, param, i + k, gradient[k]);
      if (!is_finite(base_rate)) return note_rate(base_rate);
    }
    const float norm = a.norm != nullptr ? *a.norm / a.clock->loss_scale : 0;
    const float scale = (a.norm != nullptr && norm > a.clip ? a.clip / norm : 1) /
                        (a.iter_size * static_cast<float>(a.state->ranks) * a.clock->loss_scale);
    const float l1 = a.optimizer.l1 ? 1 : 0;
    Pack<N> w = load_pack<N>(param.weights + i);
    Pack<N> h = load_pack<N>(param.history + i);
    Pack<N> v = kTwoHistories ? load_pack<N>(param.second_history + i) : Pack<N>{};
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      const float sign = (w[k] > 0 ? 1.0F : 0.0F) - (w[k] < 0 ? 1.0F : 0.0F);
      const float decay = param.decay * (l1 * sign + (1 - l1) * w[k]);
      const float rate = base_rate * param.lr_mult;
      const float g = gradient[k] * scale;
      if constexpr (Rule == Kind::adamw) {
        w[k] -= change(g, rate, correction, delta, h[k], v[k]) + rate * decay;
      } else {
        w[k] -= change(g + decay, rate, correction, delta, h[k], v[k]);
      }
    }
    const bool calm = is_calm(w) && is_calm(h) && (!kTwoHistories || is_calm(v));
    if constexpr (Trial) {
      if (calm) return;
      MINI_UNROLL
      for (int k = 0; k < N; ++k) {
        note(1, param, i + k, w[k]);
        note(2, param, i + k, h[k]);
        note(3, param, i + k, v[k]);
      }
    } else {
      store_pack(param.weights + i, w);
      store_pack(param.history + i, h);
      if (kTwoHistories) store_pack(param.second_history + i, v);
      if (!calm) atomic_min(&a.clock->calm, uint64_t{0});
    }
  }

  // An index counts through the arguments, so a bad gradient comes before what it leads to.
  MINI_KERNEL void note(int list, const Param& param, int64_t i, float value) const {
    if (is_finite(value)) return;
    const int64_t chunk = list * a.chunks.count + param.first_chunk;
    a.state->pending.bad.report(a.step, chunk * kChunk + param.order(i), value);
  }

  MINI_KERNEL void note_rate(float rate) const {
    const int64_t chunk = (kTwoHistories ? 4 : 3) * a.chunks.count + (a.norm != nullptr ? 1 : 0);
    a.state->pending.bad.report(a.step, chunk * kChunk, rate);
  }

  // Caffe's rules. In SGD and Nesterov the rate is inside the history.
  MINI_KERNEL float change(float g, float rate, float correction, float delta, float& h,
                           float& v) const {
    const Optimizer& o = a.optimizer;
    const float mu = o.momentum;
    if constexpr (Rule == Kind::sgd) {
      return h = mu * h + rate * g;
    } else if constexpr (Rule == Kind::nesterov) {
      const float before = h;
      h = mu * h + rate * g;
      return (1 + mu) * h - mu * before;
    } else if constexpr (Rule == Kind::adagrad || Rule == Kind::rmsprop) {
      h = Rule == Kind::adagrad ? h + g * g : o.momentum2 * h + (1 - o.momentum2) * g * g;
      return rate * g / (sqrtf(h) + o.delta);
    } else if constexpr (Rule == Kind::adadelta) {
      h = mu * h + (1 - mu) * g * g;
      const float d = g * sqrtf((v + o.delta) / (h + o.delta));
      v = mu * v + (1 - mu) * d * d;
      return rate * d;
    } else {
      h = mu * h + (1 - mu) * g;
      v = o.momentum2 * v + (1 - o.momentum2) * g * g;
      return rate * correction * h / (sqrtf(v) + delta);
    }
  }
};

// With calm values and a decay up to 1e3, a gradient stays near 1e12 and its square near 1e24. Over
// a delta of 1e-15, at a rate of 1e3 and with Adam's correction of at most 1e3, a step is 1e33.
float calm_rate(const Optimizer& o, const std::vector<Param>& all) {
  constexpr float kOrdinary = 1e3F;
  bool ordinary = !o.divides() || (o.delta >= 1e-15F && o.delta <= kCalm && o.momentum <= 0.999F);
  float most = 1;
  for (const Param& param : all) {
    ordinary &= std::abs(param.decay) <= kOrdinary && std::isfinite(param.lr_mult);
    most = std::max(most, std::abs(param.lr_mult));
  }
  return ordinary ? kOrdinary / most : -1;
}

template <bool Trial>
void update(Run& r) {
  const auto& [rule, lr_mults, decay_mults] = r.context().constants<UpdateConstants>();
  const std::vector<Tensor>& tensors = r.context().tensors;
  const Optimizer& o = rule.optimizer;
  const size_t params = lr_mults.size();
  std::vector<Param> all;
  for (size_t k = 0; k < params; ++k) {
    float* lists[4] = {};
    for (int n = 1; n < 2 + o.histories(); ++n) lists[n] = tensors[n * params + k].data<float>();
    all.push_back({lists[1], AnyReals(tensors[k]), lists[2], lists[3], tensors[k].count(),
                   lr_mults[k], decay_mults[k] * o.weight_decay, CaffeOrder(tensors[k].format())});
  }
  const Arguments a{Chunks<Param>::of(all, r),
                    tensors.back().data<Clock>(),
                    r.context().state,
                    rule.clip >= 0 ? tensors[tensors.size() - 2].data<float>() : nullptr,
                    rule.clip,
                    static_cast<float>(rule.iter_size),
                    calm_rate(o, all),
                    o,
                    r.context().step_number};
  using Kind = Optimizer::Kind;
  const Shape grid{a.chunks.count, lanes_in_a_chunk(r) / (Trial ? 2 * kTrialRuns : 1)};
  switch (o.kind) {
    case Kind::sgd: return r.for_each(grid, Update<Kind::sgd, Trial>{a});
    case Kind::nesterov: return r.for_each(grid, Update<Kind::nesterov, Trial>{a});
    case Kind::adagrad: return r.for_each(grid, Update<Kind::adagrad, Trial>{a});
    case Kind::rmsprop: return r.for_each(grid, Update<Kind::rmsprop, Trial>{a});
    case Kind::adadelta: return r.for_each(grid, Update<Kind::adadelta, Trial>{a});
    case Kind::adam: return r.for_each(grid, Update<Kind::adam, Trial>{a});
    case Kind::adamw: return r.for_each(grid, Update<Kind::adamw, Trial>{a});
  }
}
MINI_REGISTER_OP("check_update", update<true>);
MINI_REGISTER_OP("update", update<false>);

struct Averaged {
  const float* weights;
  float* average;
  int64_t count;
  int64_t first_chunk;
};

// The memory starts short, so that the first weights are soon forgotten.
struct AverageWeights {
  Chunks<Averaged> chunks;
  const Clock* clock;
  float decay;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    if (clock->open != 0) chunks.cover(*this, chunk, lane);
  }

  template <int N>
  MINI_KERNEL void at(const Averaged& param, int64_t i) const {
    const auto done = static_cast<float>(clock->iteration);
    const float share = 1 - lesser(decay, done / (done + 9));
    const Pack<N> average = load_pack<N>(param.average + i);
    store_pack(param.average + i,
               average + (load_pack<N>(param.weights + i) + average * -1) * share);
  }
};

// Reads the weights and then the clock.
void average_weights(Run& r) {
  const std::vector<Tensor>& tensors = r.context().tensors;
  const size_t params = tensors.size() / 2;
  std::vector<Averaged> all;
  for (size_t k = 0; k < params; ++k)
    all.push_back(
        {tensors[k].data<float>(), tensors[params + 1 + k].data<float>(), tensors[k].count()});
  const Chunks chunks = Chunks<Averaged>::of(std::move(all), r);
  r.for_each({chunks.count, lanes_in_a_chunk(r)},
             AverageWeights{chunks, tensors[params].data<Clock>(), r.context().constants<float>()});
}
MINI_REGISTER_OP("average_weights", average_weights);

}  // namespace
}  // namespace mini
