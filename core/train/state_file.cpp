#include "core/train/state_file.h"

#include <filesystem>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/text.h"
#include "core/formats/safetensors.h"
#include "proto/solver.pb.h"

namespace mini {
namespace {

constexpr uint32_t kResumeVersion = 3;

constexpr const char* kDamageHelp =
    "copy it again, or resume from an earlier snapshot: --snapshot auto takes the newest whole one";

Progress progress_in(const pb::SolverState& stored) {
  Progress progress{stored.iter()};
  if (!stored.has_mini()) return progress;
  const pb::ResumePoint& ours = stored.mini();
  progress.seed = ours.seed();
  progress.test_batches.assign(ours.test_batches().begin(), ours.test_batches().end());
  progress.solver_type = ours.solver_type();
  if (ours.has_weights_checksum()) progress.weights_checksum = ours.weights_checksum();
  if (ours.has_run()) progress.run = ours.run();
  for (const pb::ResumePoint::Setting& setting : ours.course())
    progress.course[setting.name()] = setting.value();
  if (ours.has_first_loss()) progress.first_loss = ours.first_loss();
  if (ours.has_first_weight()) progress.first_weight = ours.first_weight();
  progress.healthy = ours.healthy();
  if (ours.loss_scale() >= 1 && ours.loss_scale() <= LossScale::kMost)
    progress.loss_scale = {ours.loss_scale(),
                           std::clamp<int64_t>(ours.loss_scale_since(), 0, INT32_MAX)};
  if (const pb::ResumePoint::Patience& p = ours.patience(); ours.has_patience()) {
    const auto count = [](int64_t stored) { return std::clamp<int64_t>(stored, 0, INT32_MAX / 2); };
    progress.patience = {p.measure(),
                         p.best(),
                         p.tested_at(),
                         count(p.stale_tests()),
                         count(p.stale_at_this_rate()),
                         count(p.drops())};
  }
  return progress;
}

// The net's parameters, in the order that they had in the net that wrote these layers.
std::vector<int> former_order(const Net& net, const std::vector<LayerName>& layers) {
  const auto weighted = weighted_layers(net);
  const std::map<LayerName, const Node*> nodes(weighted.begin(), weighted.end());
  std::vector<int> ids;
  std::vector<bool> listed(net.params.size());
  for (const LayerName& name : layers) {
    if (!nodes.contains(name)) continue;
    for (const PortSpec& port : nodes.at(name)->params) {
      if (!listed[port.id]) ids.push_back(port.id);
      listed[port.id] = true;
    }
  }
  return ids;
}

// Beside the state comes first: once the pair has been moved, the written path may lead to another
// run's weights.
std::string find_weights(const std::string& state, const std::string& written) {
  const std::filesystem::path beside =
      std::filesystem::path(state).replace_filename(std::filesystem::path(written).filename());
  std::error_code ignored;
  return std::filesystem::exists(beside, ignored) ? beside.string() : written;
}

}  // namespace

StateFile StateFile::read(const std::string& path) {
  const Seal seal = seal_of_file(path, "solver state");
  if (seal == Seal::broken)
    refuse_file(path, cat(path, " is damaged: its checksum does not match"), kDamageHelp);
  pb::SolverState stored;
  std::optional<Safetensors> named;
  if (is_safetensors(path)) {
    stored.ParsePartialFromString(from_hex(named.emplace(path, "solver state").note("state")));
  } else {
    read_message(path, "solver state", stored);
  }
  const auto blob = [&](const pb::BlobProto& own, const std::string& name) {
    if (named && !named->entries().contains(name))
      refuse_file(path, cat(path, " lacks ", name), kDamageHelp);
    return named ? StoredBlob{named->read(name)} : from_proto(own, path);
  };
  if (!stored.has_iter() || stored.iter() < 0 || stored.current_step() < 0 ||
      stored.learned_net().empty()) {
    refuse_if_foreign(path, start_of_file(path, 4096), "solver state");
    refuse_file(path, cat(path, " is not a solver state"),
                "give a .solverstate to --snapshot, and a .caffemodel to --weights");
  }
  StateFile state{path, find_weights(path, stored.learned_net()), progress_in(stored)};
  if (stored.has_mini()) {
    const pb::ResumePoint& ours = stored.mini();
    if (ours.version() > kResumeVersion) {
      throw Error({.code = Code::state_mismatch,
                   .message = cat("the state has version ", ours.version(),
                                  ", and this minitrain reads up to ", kResumeVersion),
                   .help = "update minitrain",
                   .where = {path}});
    }
    if (seal != Seal::whole)
      refuse_file(path, cat(path, " is damaged: its checksum is missing"), kDamageHelp);
    for (int i = 0; i < ours.carried_size(); ++i)
      state.progress.carried[ours.carried(i).key()] =
          blob(ours.carried(i).blob(), cat("carried.", i)).array;
  }
  for (int i = 0; i < stored.history_size(); ++i)
    state.histories.push_back(blob(stored.history(i), cat("history.", i)));
  return state;
}

Progress StateFile::glance(const std::string& path) {
  pb::SolverState stored;
  try {
    if (is_safetensors(path)) {
      stored.ParsePartialFromString(from_hex(Safetensors(path, "solver state").note("state")));
    } else {
      read_our_fields(path, stored);
    }
  } catch (const Error&) {  // then it is nobody's
  }
  return progress_in(stored);
}

void StateFile::require_its_weights() const {
  require_exists(weights, "weights file");
  if (!progress.weights_checksum ||
      checksum_of(MappedFile(weights, "weights file").bytes()) == *progress.weights_checksum)
    return;
  refuse_file(weights,
              cat(weights, " is damaged, or was replaced after its solver state was saved"),
              cat(kDamageHelp, "; to start from weights that you edited, use --weights"));
}

void StateFile::load_histories(const KeyedNet& keyed, const std::vector<LayerName>& layers,
                               const std::string& solver_type, int lists, Parameters& parameters) {
  const Net& net = *keyed.net;
  Report report{.code = Code::state_mismatch,
                .help = cat("start a new history from these weights with --weights ", weights)};
  if (!progress.solver_type.empty() && progress.solver_type != solver_type) {
    report.message =
        cat("the state was written by ", progress.solver_type, ", and the solver is ", solver_type);
  } else if (histories.size() != lists * net.params.size()) {
    report.message = cat("the state holds ", counted(std::ssize(histories), "history blob"),
                         ", and ", solver_type, " on this net needs ", lists * net.params.size());
  }
  if (report.message.empty() && former_order(net, layers).size() != net.params.size())
    report.message = "the state's weights lack a layer that shares a parameter here";
  if (!report.message.empty()) {
    report.where = {path};
    throw Error(report);
  }
  const std::vector<int> order = former_order(net, layers);
  for (size_t i = 0; i < histories.size(); ++i) {
    const int id = order[i % order.size()];
    const Param& param = net.params[id];
    if (!histories[i].fits(param.format.shape)) {
      report.message = cat("parameter ", param.index, " has the shape ", param.format.shape,
                           ", and its history in ", path, " has ", histories[i].array.shape);
      report.expected_shape = param.format.shape.dims();
      report.actual_shape = histories[i].array.shape.dims();
      net.nodes[param.node].spec.blame(report);
      throw Error(report);
    }
    parameters.loaded[history_key(keyed.keys[id], static_cast<int>(i / net.params.size()))] =
        std::move(histories[i].array);
  }
}

std::string state_file_bytes(const std::string& path, const std::string& weights,
                             const Progress& progress, const KeyedNet& keyed,
                             const UpdateRule& rule, DeviceState& device_state) {
  pb::SolverState state;

  // Beside safetensors the state is one too, whose metadata holds this message without its blobs.
  const bool named = weights.ends_with(kSafetensors);
  std::vector<TensorToStore> tensors;
  const auto store = [&](TensorToStore tensor, pb::BlobProto& blob) {
    named ? tensors.push_back(std::move(tensor)) : to_proto(tensor.fetch(), blob);
  };
  state.set_iter(static_cast<int32_t>(progress.iteration));
  state.set_learned_net(weights);
  state.set_current_step(
      static_cast<int32_t>(rule.schedule.steps_at(  // which only Caffe reads
          progress.iteration - 1, rule.stepvalues.data(), std::ssize(rule.stepvalues))) *
      (progress.iteration > 0 ? 1 : 0));
  for (int list = 0; list < rule.optimizer.histories(); ++list) {
    for (size_t id = 0; id < keyed.keys.size(); ++id) {
      const Format& format = keyed.net->params[id].format;
      const std::string key = history_key(keyed.keys[id], list);
      const auto fetch = [&, key] {
        return device_state.has(key) ? device_state.read(key, format) : Array::zeros(format.shape);
      };
      const std::string name = cat("history.", state.history_size());
      store({name, format.shape, fetch}, *state.add_history());
    }
  }
  pb::ResumePoint& ours = *state.mutable_mini();
  ours.set_version(kResumeVersion);
  ours.set_seed(progress.seed.value_or(0));
  ours.mutable_test_batches()->Add(progress.test_batches.begin(), progress.test_batches.end());
  ours.set_solver_type(progress.solver_type);
  if (progress.weights_checksum) ours.set_weights_checksum(*progress.weights_checksum);
  for (const auto& [key, array] : progress.carried) {
    pb::ResumePoint::Carried& carried = *ours.add_carried();
    carried.set_key(key);
    store({cat("carried.", ours.carried_size() - 1), array.shape,
           [values = &array] { return *values; }},
          *carried.mutable_blob());
  }
  if (progress.run) ours.set_run(*progress.run);
  for (const auto& [name, value] : progress.course) {
    pb::ResumePoint::Setting& setting = *ours.add_course();
    setting.set_name(name);
    setting.set_value(value);
  }
  if (progress.first_loss) ours.set_first_loss(*progress.first_loss);
  if (progress.loss_scale) {
    ours.set_loss_scale(progress.loss_scale->value);
    ours.set_loss_scale_since(progress.loss_scale->since);
  }
  if (progress.first_weight) ours.set_first_weight(*progress.first_weight);
  if (const Patience& p = progress.patience; !p.measure.empty()) {
    pb::ResumePoint::Patience& stored = *ours.mutable_patience();
    stored.set_measure(p.measure);
    stored.set_best(p.best);
    stored.set_tested_at(p.tested_at);
    stored.set_stale_tests(p.stale_tests);
    stored.set_stale_at_this_rate(p.stale_at_this_rate);
    stored.set_drops(p.drops);
  }
  ours.set_healthy(progress.healthy);
  std::string bytes = serialized(path, state);
  if (named) return safetensors_bytes(tensors, {{"state", to_hex(bytes)}});
  bytes += seal_for(bytes);
  return bytes;
}

}  // namespace mini
