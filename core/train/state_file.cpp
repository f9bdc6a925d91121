#include "core/train/state_file.h"

#include <filesystem>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "proto/solver.pb.h"

namespace mini {
namespace {

constexpr uint32_t kResumeVersion = 2;
constexpr uint32_t kFirstSealedVersion = 2;

constexpr const char* kDamageHelp =
    "copy it again, or resume from an earlier snapshot: --snapshot auto takes the newest whole one";

std::string seal_for(std::string_view bytes) {
  pb::SolverState seal;
  seal.set_checksum(checksum_of(bytes));
  return seal.SerializeAsString();
}

// Whether the file ends in a checksum. Found without parsing, which damage could lead astray.
bool is_sealed(const std::string& path) {
  const std::string content = read_file(path, "solver state");
  const size_t length = seal_for("").size();
  if (content.size() < length) return false;
  const std::string_view found = std::string_view(content).substr(content.size() - length);
  const std::string expected =
      seal_for(std::string_view(content).substr(0, content.size() - length));
  if (found == expected) return true;
  if (!found.starts_with(expected.substr(0, length - sizeof(uint32_t)))) return false;
  refuse_file(path, cat(path, " is damaged: its checksum does not match"), kDamageHelp);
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
  const bool sealed = is_sealed(path);
  pb::SolverState stored;
  read_message(path, "solver state", stored);
  if (!stored.has_iter() || stored.iter() < 0 || stored.current_step() < 0 ||
      stored.learned_net().empty()) {
    refuse_file(path, cat(path, " is not a solver state"),
                "give a .solverstate to --snapshot, and a .caffemodel to --weights");
  }
  StateFile state{
      path, find_weights(path, stored.learned_net()), {stored.iter(), stored.current_step()}};
  if (stored.has_mini()) {
    const pb::ResumePoint& ours = stored.mini();
    if (ours.version() > kResumeVersion) {
      throw Error({.code = Code::state_mismatch,
                   .message = cat("the state has version ", ours.version(),
                                  ", and this minitrain reads up to ", kResumeVersion),
                   .help = "update minitrain",
                   .where = {path}});
    }
    if (ours.version() >= kFirstSealedVersion && !sealed)
      refuse_file(path, cat(path, " is damaged: its checksum is missing"), kDamageHelp);
    state.progress.seed = ours.seed();
    state.progress.test_batches.assign(ours.test_batches().begin(), ours.test_batches().end());
    state.progress.solver_type = ours.solver_type();
    if (ours.has_weights_checksum()) state.progress.weights_checksum = ours.weights_checksum();
    for (const pb::ResumePoint::Carried& carried : ours.carried())
      state.progress.carried[carried.key()] = from_proto(carried.blob(), path).array;
  }
  for (const pb::BlobProto& blob : stored.history())
    state.histories.push_back(from_proto(blob, path));
  return state;
}

void StateFile::require_its_weights() const {
  require_exists(weights, "weights file");
  if (!progress.weights_checksum ||
      checksum_of(read_file(weights, "weights file")) == *progress.weights_checksum)
    return;
  refuse_file(weights,
              cat(weights, " is damaged, or was replaced after its solver state was saved"),
              cat(kDamageHelp, "; to start from weights that you edited, use --weights"));
}

void StateFile::load_histories(const KeyedNet& keyed, const std::string& solver_type, int lists,
                               Parameters& parameters) {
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
  if (!report.message.empty()) {
    report.where = {path};
    throw Error(report);
  }
  for (size_t i = 0; i < histories.size(); ++i) {
    const size_t id = i % net.params.size();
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

void save_state(const std::string& path, const std::string& weights, const Progress& progress,
                const KeyedNet& keyed, int lists, Session& session) {
  pb::SolverState state;
  state.set_iter(static_cast<int32_t>(progress.iteration));
  state.set_learned_net(weights);
  state.set_current_step(progress.rate_step);
  for (int list = 0; list < lists; ++list) {
    for (size_t id = 0; id < keyed.keys.size(); ++id) {
      const Format& format = keyed.net->params[id].format;
      const std::string key = history_key(keyed.keys[id], list);
      to_proto(session.has(key) ? session.read(key, format) : Array::zeros(format.shape),
               *state.add_history());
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
    to_proto(array, *carried.mutable_blob());
  }
  std::string bytes = serialized(path, state);
  bytes += seal_for(bytes);
  write_file(path, bytes);
}

}  // namespace mini
