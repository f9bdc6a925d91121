// The end of an iteration: check the gradients, latch the gate, and update behind it. Each step is
// one kernel for all of the parameters, which a table cuts into chunks.
#include "layers/built_in.h"

namespace mini {
namespace {

constexpr int kWidth = 4;
constexpr int64_t kLanes = kChunk / kWidth;

// Calls body.at<N>(chunk, i) over one lane's elements of a chunk.
template <class Body, class Chunk>
MINI_KERNEL void cover(const Body& body, const Chunk& chunk, int64_t lane) {
  if ((lane + 1) * kWidth <= chunk.count) return body.template at<kWidth>(chunk, lane * kWidth);
  for (int64_t i = lane * kWidth; i < chunk.count; ++i) body.template at<1>(chunk, i);
}

struct GradientChunk {
  const float* values;
  int64_t count;
  int64_t offset;       // in its tensor
  int64_t first_index;  // of its tensor, among all
  CaffeOrder order;
};

std::vector<GradientChunk> gradient_chunks(Run& r) {
  std::vector<GradientChunk> chunks;
  for (int k = 0, tensors = r.count(Role::bottom); k < tensors; ++k) {
    const Tensor& gradient = r.context().tensors[k];
    const int64_t first_index = std::ssize(chunks) * kChunk;
    for (int64_t i = 0, count = gradient.count(); i < count; i += kChunk) {
      chunks.push_back({gradient.data<float>() + i, std::min(kChunk, count - i), i, first_index,
                        CaffeOrder(gradient.format())});
    }
  }
  return chunks;
}

struct CheckGradients {
  const GradientChunk* chunks;
  PassState* state;
  int step;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    cover(*this, chunks[chunk], lane);
  }

  template <int N>
  MINI_KERNEL void at(const GradientChunk& chunk, int64_t i) const {
    const Pack<N> g = load_pack<N>(chunk.values + i);
    const Pack<N> zeros = g * 0;
    float probe = 0;  // NaN unless all are finite
    MINI_UNROLL
    for (int k = 0; k < N; ++k) probe += zeros[k];
    if (probe == 0) return;
    MINI_UNROLL
    for (int k = 0; k < N; ++k) {
      if (!is_finite(g[k]))
        state->pending.bad.report(step, chunk.first_index + chunk.order(chunk.offset + i + k),
                                  g[k]);
    }
  }
};

void check_gradients(Run& r) {
  const std::vector<GradientChunk> chunks = gradient_chunks(r);
  r.for_each({std::ssize(chunks), kLanes},
             CheckGradients{r.context().table(chunks), r.context().state, r.context().step_number});
}
MINI_REGISTER_OP("check_gradients", check_gradients);

// In double, since the squares of finite gradients can overflow a float just when clipping matters.
struct GradientNorm {
  const GradientChunk* chunks;
  View<float, 1> norm;

  MINI_KERNEL double operator()(int64_t /*output*/, int64_t i) const {
    const GradientChunk& chunk = chunks[i / kChunk];
    const double g = i % kChunk < chunk.count ? chunk.values[i % kChunk] : 0;
    return g * g;
  }
  MINI_KERNEL void finish(int64_t /*output*/, double total) const {
    norm(0) = static_cast<float>(sqrt(total));
  }
};

void gradient_norm(Run& r) {
  const std::vector<GradientChunk> chunks = gradient_chunks(r);
  r.reduce(1, std::ssize(chunks) * kChunk, GradientNorm{r.context().table(chunks), r.top(0)});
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

struct UpdateChunk {
  float* weights;
  const float* gradient;
  float* history;
  float* second_history;
  int64_t count;
  float lr_mult;
  float decay;
};

template <Optimizer::Kind Rule>
struct Update {
  using Kind = Optimizer::Kind;

  const UpdateChunk* chunks;
  const Clock* clock;
  Optimizer o;

  MINI_KERNEL void operator()(int64_t chunk, int64_t lane) const {
    if (clock->open != 0) cover(*this, UpdateChunk(chunks[chunk]), lane);
  }

  template <int N>
  MINI_KERNEL void at(const UpdateChunk& chunk, int64_t i) const {
    constexpr bool kTwoHistories =
        Rule == Kind::adam || Rule == Kind::adamw || Rule == Kind::adadelta;
    const Clock now = *clock;
    const float l1 = o.l1 ? 1 : 0;
    const Pack<N> gradient = load_pack<N>(chunk.gradient + i);
    Pack<N> w = load_pack<N>(chunk.weights + i);
    Pack<N> h = load_pack<N>(chunk.history + i);
    Pack<N> v = kTwoHistories ? load_pack<N>(chunk.second_history + i) : Pack<N>{};
    MINI_LANES
    for (int k = 0; k < N; ++k) {
      const float sign = (w[k] > 0 ? 1.0F : 0.0F) - (w[k] < 0 ? 1.0F : 0.0F);
      const float decay = chunk.decay * (l1 * sign + (1 - l1) * w[k]);
      const float rate = now.rate * chunk.lr_mult;
      const float g = gradient[k] * now.gradient_scale;
      if constexpr (Rule == Kind::adamw) {
        w[k] -= change(g, rate, now.correction, h[k], v[k]) + rate * decay;
      } else {
        w[k] -= change(g + decay, rate, now.correction, h[k], v[k]);
      }
    }
    store_pack(chunk.weights + i, w);
    store_pack(chunk.history + i, h);
    if (kTwoHistories) store_pack(chunk.second_history + i, v);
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
void update_with(Run& r, const std::vector<UpdateChunk>& chunks, const Optimizer& optimizer) {
  r.for_each({std::ssize(chunks), kLanes},
             Update<Rule>{r.context().table(chunks), r.bottom(0).data<Clock>(), optimizer});
}

void update(Run& r) {
  const auto& constants = r.context().constants<UpdateConstants>();
  const Optimizer& o = constants.optimizer;
  const size_t params = constants.lr_mults.size();
  std::vector<UpdateChunk> chunks;
  for (size_t k = 0; k < params; ++k) {
    const auto list = [&](size_t n) {
      return r.context().tensors[1 + n * params + k].data<float>();
    };
    for (int64_t i = 0, count = r.context().tensors[1 + k].count(); i < count; i += kChunk) {
      chunks.push_back({list(1) + i, list(0) + i, list(2) + i,
                        o.histories() == 2 ? list(3) + i : nullptr, std::min(kChunk, count - i),
                        constants.lr_mults[k], constants.decay_mults[k] * o.weight_decay});
    }
  }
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
