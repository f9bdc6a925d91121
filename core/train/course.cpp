#include "core/train/course.h"

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/data/source.h"

namespace mini {
namespace {

constexpr char kDigest = '#';  // starts a value that is not for people to read

}  // namespace

Course course_of(const TrainingSetup& setup, const DeviceState& device_state) {
  const auto& [optimizer, schedule, stepvalues, clip, iter_size, average_loss, ema_decay] =
      setup.spec.rule;
  const bool ends = schedule.policy == RateSchedule::Policy::poly ||
                    schedule.policy == RateSchedule::Policy::cosine;
  Course course = {
      {"the device", device_state.device().kind() == DeviceKind::gpu ? "a GPU" : "the CPU"},
      {"--precision", name_of(*device_state.settings().precision)},
      {"the seed", cat(*setup.progress.seed)},
      {"iter_size times the ranks", cat(iter_size * device_state.ranks().size())},
      {"base_lr", exact(schedule.base)},
      {"lr_policy", setup.prototxt.text("lr_policy")},
      {"gamma", exact(schedule.gamma)},
      {"power", exact(schedule.power)},
      {"stepsize", cat(schedule.stepsize)},
      {"stepvalue", bracketed(stepvalues)},
      {"warmup_iter", cat(schedule.warmup)},
      {"min_lr", exact(schedule.floor)},
      {"the schedule's max_iter", ends ? cat(schedule.max_iter) : "none"},
      {"momentum", exact(optimizer.momentum)},
      {optimizer.is_adam() ? "momentum2" : "rms_decay", exact(optimizer.momentum2)},
      {"delta", exact(optimizer.delta)},
      {"weight_decay", exact(optimizer.weight_decay)},
      {"regularization_type", optimizer.l1 ? "L1" : "L2"},
      {"clip_gradients", exact(clip)},
      {"ema_decay", exact(ema_decay)},
      {"plateau_patience", cat(setup.spec.plateau_patience)}};
  std::vector<std::string> frozen;
  for (const auto& [name, node] : weighted_layers(setup.nets[0])) {
    if (node->spec.frozen) frozen.push_back(name.first);
  }
  course["--freeze"] = frozen.empty() ? "none" : join(frozen);
  for (const Node& node : setup.nets[0].nodes) {
    std::string& digest = course["layer " + node.spec.name];
    digest = cat(kDigest, checksum_of(digest + node.spec.options.wire_format()));
    if (!node.source) continue;
    course["the batch_size of " + node.spec.name] = cat(node.batch_size);
    course["the count of records in " + node.spec.name] = cat(node.source->size());
  }
  return course;
}

uint64_t run_identity(const TrainingSetup& setup, const Course& course) {
  Random mixed;
  for (const auto& [name, value] : course) mixed = mixed.fork(name).fork(value);
  for (const auto& [key, array] : setup.parameters.loaded) {
    mixed = mixed.fork(checksum_of(
        {reinterpret_cast<const char*>(array.values.data()), array.values.size() * sizeof(float)}));
  }
  return mixed.key;
}

std::vector<std::string> changes_between(const Course& before, const Course& now) {
  std::vector<std::string> changes;
  for (const auto& [name, value] : now) {
    const auto old = before.find(name);
    if (old == before.end()) {
      if (value[0] == kDigest) changes.push_back(name + " is new");
    } else if (old->second != value) {
      changes.push_back(value[0] == kDigest ? name + " has changed"
                                            : cat(name, " was ", old->second, " and is ", value));
    }
  }
  for (const auto& [name, value] : before) {
    if (value[0] == kDigest && !now.contains(name)) changes.push_back(name + " is gone");
  }
  return changes;
}

}  // namespace mini
