// The end of an iteration: check the gradients, latch the gate, and update behind it. Each step is
// one kernel for all of the parameters, which a table cuts into chunks.
#include "layers/built_in.h"

namespace mini {
namespace {

constexpr int kWidth = 4;
constexpr int64_t kLanes = kChunk / kWidth;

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

struct Gradient {
  const float* values;
  int64_t count;
  CaffeOrder order;
  int64_t first_chunk;
};

Chunks<Gradient> gradient_chunks(Run& r) {
  std::vector<Gradient> all;
  for (int k = 0, tensors = r.count(Role::bottom); k < tensors; ++k) {
    const Tensor& gradient = r.context().tensors[k];
    all.push_back({gradient.data<float>(), gradient.count(), CaffeOrder(gradient.format())});
  }
  return Chunks<Gradient>::of(std::move(all), r);
}

struct CheckGradients {
  Chunks<Gradient> chunks;
  PassState* state;
  int step;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    chunks.cover(*this, chunk, lane);
  }

  template <int N>
  MINI_KERNEL void at(const Gradient& gradient, int64_t i) const {
    const Pack<N> g = load_pack<N>(gradient.values + i);
    const Pack<N> zeros = g * 0;
    float probe = 0;  // NaN unless all are finite
    MINI_UNROLL
    for (int k = 0; k < N; ++k) probe += zeros[k];
    if (probe == 0) return;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      if (!is_finite(g[k]))
        state->pending.bad.report(step, gradient.first_chunk * kChunk + gradient.order(i + k),
                                  g[k]);
    }
  }
};

void check_gradients(Run& r) {
  const Chunks chunks = gradient_chunks(r);
  r.for_each({chunks.count, kLanes},
             CheckGradients{chunks, r.context().state, r.context().step_number});
}
MINI_REGISTER_OP("check_gradients", check_gradients);

// In double, since the squares of finite gradients can overflow a float just when clipping matters.
struct GradientNorm {
  Chunks<Gradient> chunks;
  View<float, 1> norm;

  MINI_KERNEL double operator()(int64_t /*output*/, int64_t i) const {
    const Gradient& gradient = chunks.entries[chunks.owners[i / kChunk]];
    const int64_t offset = i - gradient.first_chunk * kChunk;
    const double g = offset < gradient.count ? gradient.values[offset] : 0;
    return g * g;
  }
  MINI_KERNEL void finish(int64_t /*output*/, double total) const {
    norm(0) = static_cast<float>(sqrt(total));
  }
};

void gradient_norm(Run& r) {
  const Chunks chunks = gradient_chunks(r);
  r.reduce(1, chunks.count * kChunk, GradientNorm{chunks, r.top(0)});
}
MINI_REGISTER_OP("gradient_norm", gradient_norm);

struct Gate {
  PassState* state;
  Clock* clock;
  const float* norm;  // null unless gradients are clipped
  const int64_t* stepvalues;
  int64_t stepvalue_count;
  RateSchedule schedule;
  Optimizer optimizer;
  float clip;
  float iter_size;

  MINI_KERNEL void operator()(int64_t /*i*/) const {
    state->latch(state->batch - 1);
    Clock now = *clock;
    now.open = state->faulted() ? 0 : 1;
    if (now.open != 0) {
      if (schedule.policy == RateSchedule::Policy::step)
        now.rate_step = static_cast<int32_t>(now.iteration / schedule.stepsize);
      if (now.rate_step < stepvalue_count && now.iteration >= stepvalues[now.rate_step])
        ++now.rate_step;
      now.rate = schedule.at(now.iteration++, now.rate_step);
      now.gradient_scale = (norm != nullptr && *norm > clip ? clip / *norm : 1) /
                           (iter_size * static_cast<float>(state->ranks));
      if (optimizer.is_adam()) {
        const auto t = static_cast<double>(now.iteration);
        now.correction = static_cast<float>(sqrt(1 - pow(double{optimizer.momentum2}, t)) /
                                            (1 - pow(double{optimizer.momentum}, t)));
      }
    }
    *clock = now;
  }
};

void gate(Run& r) {
  const auto& rule = r.context().constants<UpdateRule>();
  r.for_each({1},
             Gate{r.context().state, r.top(0).data<Clock>(),
                  r.count(Role::bottom) > 0 ? r.bottom(0).data<float>() : nullptr,
                  r.context().table(rule.stepvalues), std::ssize(rule.stepvalues), rule.schedule,
                  rule.optimizer, rule.clip, static_cast<float>(rule.iter_size)});
}
MINI_REGISTER_OP("gate", gate);

struct Param {
  float* weights;
  const float* gradient;
  float* history;
  float* second_history;
  int64_t count;
  float lr_mult;
  float decay;
  int64_t first_chunk;
};

template <Optimizer::Kind Rule>
struct Update {
  using Kind = Optimizer::Kind;

  Chunks<Param> chunks;
  const Clock* clock;
  Optimizer o;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    if (clock->open != 0) chunks.cover(*this, chunk, lane);
  }

  template <int N>
  MINI_KERNEL void at(const Param& param, int64_t i) const {
    constexpr bool kTwoHistories =
        Rule == Kind::adam || Rule == Kind::adamw || Rule == Kind::adadelta;
    const Clock now = *clock;
    const float l1 = o.l1 ? 1 : 0;
    const Pack<N> gradient = load_pack<N>(param.gradient + i);
    Pack<N> w = load_pack<N>(param.weights + i);
    Pack<N> h = load_pack<N>(param.history + i);
    Pack<N> v = kTwoHistories ? load_pack<N>(param.second_history + i) : Pack<N>{};
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      const float sign = (w[k] > 0 ? 1.0F : 0.0F) - (w[k] < 0 ? 1.0F : 0.0F);
      const float decay = param.decay * (l1 * sign + (1 - l1) * w[k]);
      const float rate = now.rate * param.lr_mult;
      const float g = gradient[k] * now.gradient_scale;
      if constexpr (Rule == Kind::adamw) {
        w[k] -= change(g, rate, now.correction, h[k], v[k]) + rate * decay;
      } else {
        w[k] -= change(g + decay, rate, now.correction, h[k], v[k]);
      }
    }
    store_pack(param.weights + i, w);
    store_pack(param.history + i, h);
    if (kTwoHistories) store_pack(param.second_history + i, v);
  }

  // Caffe's rules. In SGD and Nesterov the rate is inside the history.
  MINI_KERNEL float change(float g, float rate, float correction, float& h, float& v) const {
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
      return rate * correction * h / (sqrtf(v) + o.delta);
    }
  }
};

template <Optimizer::Kind Rule>
void update_with(Run& r, const Chunks<Param>& chunks, const Optimizer& optimizer) {
  r.for_each({chunks.count, kLanes}, Update<Rule>{chunks, r.bottom(0).data<Clock>(), optimizer});
}

void update(Run& r) {
  const auto& constants = r.context().constants<UpdateConstants>();
  const Optimizer& o = constants.optimizer;
  const size_t params = constants.lr_mults.size();
  std::vector<Param> all;
  for (size_t k = 0; k < params; ++k) {
    const auto list = [&](size_t n) {
      return r.context().tensors[1 + n * params + k].data<float>();
    };
    all.push_back({list(1), list(0), list(2), o.histories() == 2 ? list(3) : nullptr,
                   r.context().tensors[1 + k].count(), constants.lr_mults[k],
                   constants.decay_mults[k] * o.weight_decay});
  }
  const Chunks chunks = Chunks<Param>::of(std::move(all), r);
  using Kind = Optimizer::Kind;
  switch (o.kind) {
    case Kind::sgd: return update_with<Kind::sgd>(r, chunks, o);
    case Kind::nesterov: return update_with<Kind::nesterov>(r, chunks, o);
    case Kind::adagrad: return update_with<Kind::adagrad>(r, chunks, o);
    case Kind::rmsprop: return update_with<Kind::rmsprop>(r, chunks, o);
    case Kind::adadelta: return update_with<Kind::adadelta>(r, chunks, o);
    case Kind::adam: return update_with<Kind::adam>(r, chunks, o);
    case Kind::adamw: return update_with<Kind::adamw>(r, chunks, o);
  }
}
MINI_REGISTER_OP("update", update);

}  // namespace
}  // namespace mini
