// What the solver tells the ops that end an iteration.
#pragma once

#include <cmath>
#include <vector>

#include "core/base/portable.h"

namespace mini {

// The solver's lasting counters, and the gate. It lives in device memory.
struct Clock {
  int64_t iteration = 0;
  uint64_t calm = 0;  // 1 while no weight or history is beyond kCalm
  int32_t open = 0;   // whether this iteration may commit

  // Of the iteration under way.
  float rate = 0;
  float correction = 1;  // Adam's
  float delta = 0;       // Adam's too

  // These two the host sets.
  float loss_scale = 1;
  int32_t drops = 0;  // of the rate, on plateaus

  float last_rate = 0;  // of the last one that committed
};

// If gradients, weights and histories are all within this, and the rule's own numbers are ordinary
// ones, an update cannot overflow. Otherwise it is tried before it is made.
inline constexpr float kCalm = 1e9F;

struct RateSchedule {
  enum class Policy : uint8_t { fixed, step, exp, inv, poly, sigmoid, multistep, cosine, plateau };

  Policy policy = Policy::fixed;
  float base = 0;
  float gamma = 0;
  float power = 0;
  int64_t stepsize = 1;
  int64_t max_iter = 1;
  int64_t warmup = 0;  // iterations over which the rate climbs to the policy's
  float floor = 0;     // where a cosine ends, and plateaus lead no lower

  // Caffe's current_step. `changes` are UpdateRule::stepvalues.
  MINI_KERNEL int64_t steps_at(int64_t iteration, const int64_t* changes, int64_t count) const {
    int64_t steps = policy == Policy::step ? iteration / stepsize : 0;
    while (steps < count && changes[steps] <= iteration) ++steps;
    return steps;
  }

  MINI_KERNEL float at(int64_t iteration, int64_t rate_step) const {
    const float rate = of_policy(iteration, rate_step);
    return iteration < warmup
               ? rate * static_cast<float>(iteration + 1) / static_cast<float>(warmup)
               : rate;
  }

  MINI_KERNEL float of_policy(int64_t iteration, int64_t rate_step) const {
    const auto i = static_cast<float>(iteration);
    switch (policy) {
      case Policy::step:
      case Policy::multistep: return base * powf(gamma, static_cast<float>(rate_step));
      case Policy::plateau:
        return greater(base * powf(gamma, static_cast<float>(rate_step)), floor);
      case Policy::exp: return base * powf(gamma, i);
      case Policy::inv: return base * powf(1 + gamma * i, -power);
      case Policy::poly:
        return base * powf(1 - lesser(i / static_cast<float>(max_iter), 1.0F), power);
      case Policy::sigmoid:
        return base / (1 + expf(-gamma * static_cast<float>(iteration - stepsize)));
      case Policy::cosine: {
        if (iteration < warmup) break;
        const float done =
            static_cast<float>(iteration - warmup) / static_cast<float>(max_iter - warmup);
        return floor + (base - floor) * (1 + cosf(3.14159265F * lesser(done, 1.0F))) / 2;
      }
      case Policy::fixed: break;
    }
    return base;
  }
};

struct Optimizer {
  enum class Kind : uint8_t { sgd, nesterov, adagrad, rmsprop, adadelta, adam, adamw };

  Kind kind = Kind::sgd;
  float momentum = 0;
  float momentum2 = 0;  // Adam's beta, or RMSProp's decay
  float delta = 0;
  float weight_decay = 0;
  bool l1 = false;

  MINI_KERNEL bool is_adam() const { return kind == Kind::adam || kind == Kind::adamw; }
  bool divides() const { return kind != Kind::sgd && kind != Kind::nesterov; }  // and has a delta
  MINI_KERNEL int histories() const { return is_adam() || kind == Kind::adadelta ? 2 : 1; }
};

struct UpdateRule {
  Optimizer optimizer;
  RateSchedule schedule;
  std::vector<int64_t> stepvalues;  // rising
  float clip = -1;
  int64_t iter_size = 1;
  int64_t average_loss = 1;
  float ema_decay = 0;  // of the moving average of the weights, if there is one
};

// The arguments of the update, and of its check: the gradients, the weights, each list of
// histories, the gradients' norm if they are clipped, and the clock.
struct UpdateConstants {
  UpdateRule rule;
  std::vector<float> lr_mults;
  std::vector<float> decay_mults;
};

// Ops over many tensors cut each into chunks of this size. A bad gradient's index is its chunk's
// number, counted over all of the tensors, times this, plus its place in the chunk.
inline constexpr int64_t kChunk = 1024;

}  // namespace mini
