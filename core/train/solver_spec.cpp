#include "core/train/solver_spec.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/model/weights_file.h"

namespace mini {
namespace {

// The position of a field's text in a list of names.
int choice(const Options& o, std::string_view field, const std::vector<std::string>& names) {
  const std::string given = o.text(field);
  const auto found = std::find(names.begin(), names.end(), given);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  o.refuse(
      field,
      given.empty() ? cat(field, " is not set") : cat("there is no ", field, " \"", given, '"'),
      suggest(given, names, "use one of " + join(names)));
}

int64_t count_of(const Options& o, std::string_view field) {
  const int64_t value = o.integer(field);
  if (value < 0) o.refuse(field, cat(field, " is ", value), "set it to 0 or more");
  return value;
}

float finite(const Options& o, std::string_view field) {
  const float value = o.real(field);
  if (!is_finite(value)) o.refuse(field, cat(field, " is ", value), "set it to a finite number");
  return value;
}

float fraction(const Options& o, std::string_view field) {
  const float value = o.real(field);
  if (value < 0 || value >= 1) o.refuse(field, cat(field, " is ", value), "set it in [0, 1)");
  return value;
}

void read_optimizer(const Options& o, SolverSpec& spec) {
  using Kind = Optimizer::Kind;
  const std::vector<std::string> types = {"SGD",      "Nesterov", "AdaGrad", "RMSProp",
                                          "AdaDelta", "Adam",     "AdamW"};
  if (o.has("solver_type") && o.has("type"))
    o.refuse("solver_type", "both type and the older solver_type are set", "keep type");
  const int kind =
      o.has("solver_type")
          ? choice(o, "solver_type", {"SGD", "NESTEROV", "ADAGRAD", "RMSPROP", "ADADELTA", "ADAM"})
          : choice(o, "type", types);
  spec.type = types[kind];
  Optimizer& optimizer = spec.rule.optimizer;
  optimizer = {
      .kind = static_cast<Kind>(kind),
      .momentum = spec.type == "AdamW" && !o.has("momentum") ? 0.9F : fraction(o, "momentum"),
      .weight_decay = finite(o, "weight_decay"),
      .l1 = choice(o, "regularization_type", {"L2", "L1"}) == 1};
  if (optimizer.divides()) optimizer.delta = finite(o, "delta");
  if (optimizer.delta < 0)
    o.refuse("delta", cat("delta is ", optimizer.delta), "set it to a small positive number");
  if (optimizer.is_adam()) optimizer.momentum2 = fraction(o, "momentum2");
  if (optimizer.kind == Kind::rmsprop) optimizer.momentum2 = fraction(o, "rms_decay");
  if ((optimizer.kind == Kind::adagrad || optimizer.kind == Kind::rmsprop) &&
      optimizer.momentum != 0) {
    o.refuse("momentum", spec.type + " takes no momentum", "remove it");
  }
}

void read_schedule(const Options& o, SolverSpec& spec) {
  using Policy = RateSchedule::Policy;
  RateSchedule& s = spec.rule.schedule;
  s.policy = static_cast<Policy>(
      choice(o, "lr_policy",
             {"fixed", "step", "exp", "inv", "poly", "sigmoid", "multistep", "cosine", "plateau"}));
  s.base = o.real("base_lr");
  s.max_iter = std::max<int64_t>(spec.max_iter, 1);
  if (!o.has("base_lr") || s.base < 0 || !is_finite(s.base)) {
    o.refuse("base_lr", o.has("base_lr") ? cat("base_lr is ", s.base) : "base_lr is not set",
             "set it to a rate such as 0.01");
  }
  s.warmup = count_of(o, "warmup_iter");
  if (s.policy == Policy::plateau) spec.plateau_patience = o.extent("plateau_patience");
  if (s.policy == Policy::cosine || s.policy == Policy::plateau) s.floor = o.real("min_lr");
  if (!(s.floor >= 0 && s.floor <= s.base))
    o.refuse("min_lr", cat("min_lr is ", s.floor), "set it between 0 and base_lr");
  const std::string policy = cat("lr_policy \"", o.text("lr_policy"), '"');
  const bool ends = s.policy == Policy::poly || s.policy == Policy::cosine;
  if (ends && !o.has("max_iter"))
    o.refuse("lr_policy", policy + " needs a max_iter",
             "set it to the iteration where the rate is to end");
  if (s.policy == Policy::inv || s.policy == Policy::poly) {
    s.power = finite(o, "power");
    if (!o.has("power"))
      spec.warnings.push_back({Code::no_effect, cat(o.where("lr_policy").str(), ": with no power, ",
                                                    policy, " never changes the rate")});
  }
  if (s.policy == Policy::multistep) {
    // As in Caffe, the rate changes at most once an iteration.
    std::vector<int64_t>& steps = spec.rule.stepvalues;
    for (const int64_t value : o.integers("stepvalue"))
      steps.push_back(std::max(value, steps.empty() ? 0 : steps.back() + 1));
  }
  if (s.policy == Policy::step || s.policy == Policy::sigmoid) {
    s.stepsize = o.integer("stepsize");
    if (s.stepsize < 1) {
      o.refuse(o.has("stepsize") ? "stepsize" : "lr_policy",
               policy + " needs a stepsize of 1 or more",
               "set stepsize to the iterations between changes of the rate");
    }
  }
  if (s.policy == Policy::fixed || ends) return;
  if (!o.has("gamma")) {
    o.refuse("lr_policy", policy + " needs a gamma",
             s.policy == Policy::inv || s.policy == Policy::sigmoid
                 ? "set gamma, or use lr_policy \"fixed\""
                 : "set gamma to the factor of each change, such as 0.1");
  }
  s.gamma = finite(o, "gamma");
  if (s.gamma < 0 && s.policy != Policy::sigmoid)
    o.refuse("gamma", cat("gamma is ", s.gamma), "make it positive");
}

Options net_file(const Options& o, std::string_view field, const std::string& name) {
  const std::string path = resolve_path(name, o.where().file);
  try {
    require_exists(path, "net");
  } catch (Error& error) {
    error.because = cat("it is named at ", o.where(field).str());
    throw;
  }
  return read_prototxt(Prototxt::net, path);
}

// Test nets come in Caffe's order: those written inline, those in files, then the shared net once
// for each test_iter that is left.
void read_nets(const Options& o, const Options& own_net, SolverSpec& spec) {
  std::vector<std::string> given;
  for (const char* field : {"net", "net_param", "train_net", "train_net_param"}) {
    if (o.has(field)) given.emplace_back(field);
  }
  if (own_net && !given.empty())
    o.refuse(given[0], "the solver names a net, and the program gives one too", "remove one");
  if (own_net) given = {"net"};
  if (given.size() != 1) {
    o.refuse(
        given.empty() ? "" : given[1],
        given.empty() ? "the solver names no net" : "the solver has both " + join(given, " and "),
        "give one of net, net_param, train_net and train_net_param");
  }
  const std::string& field = given[0];
  const Options train = own_net                     ? own_net
                        : field.ends_with("_param") ? o.child(field)
                                                    : net_file(o, field, o.text(field));
  spec.train = {train, NetState{Phase::train}.overlaid_with(o.child("train_state"))};

  std::vector<Options> nets = o.children("test_net_param");
  for (const std::string& name : o.texts("test_net")) nets.push_back(net_file(o, "test_net", name));
  const std::vector<Options> states = o.children("test_state");
  std::vector<int64_t> batches = o.integers("test_iter");
  const bool whole = o.flag("test_whole_set");
  if (whole && !batches.empty())
    o.refuse("test_iter", "both test_iter and test_whole_set are set", "remove test_iter");
  if (whole) batches.resize(std::max({nets.size(), states.size(), size_t{1}}));
  if (field.starts_with("net") && nets.size() < batches.size()) nets.resize(batches.size(), train);
  if (whole && nets.empty())
    o.refuse("test_whole_set", "the solver has no test net",
             "add test_net, or name both phases with net");
  if (nets.size() != batches.size() || (!states.empty() && states.size() != nets.size())) {
    o.refuse("test_iter",
             cat("the solver has ", counted(std::ssize(nets), "test net"), ", ", batches.size(),
                 " test_iter and ", states.size(), " test_state"),
             "give each test net a test_iter, and give test_state to all or none");
  }
  for (size_t i = 0; i < nets.size(); ++i) {
    if (batches[i] < 1 && !whole)
      o.refuse("test_iter", cat("test_iter is ", batches[i]),
               "set it to the batches in one test pass");
    spec.tests.push_back(
        {nets[i], states.empty() ? NetState{} : NetState{}.overlaid_with(states[i]), batches[i]});
  }
}

void read_tests(const Options& o, SolverSpec& spec) {
  o.hint("test_initialization");
  if (!o.has("test_iter") && !o.flag("test_whole_set")) return;
  spec.test_interval = o.extent("test_interval");
  spec.test_initialization = o.flag("test_initialization");
  spec.test_compute_loss = o.flag("test_compute_loss");
}

// With no prefix, or a folder for one, snapshots are named after the solver file.
void read_snapshots(const Options& o, SolverSpec& spec) {
  namespace fs = std::filesystem;
  spec.snapshot_interval = count_of(o, "snapshot");
  spec.keep_snapshots = count_of(o, "keep_snapshots");
  spec.snapshot_after_train = o.flag("snapshot_after_train");
  const fs::path prefix = o.text("snapshot_prefix");
  const fs::path solver = o.where().file;
  std::error_code ignored;
  const bool folder = !prefix.has_filename() || fs::is_directory(prefix, ignored);
  spec.snapshot_prefix = prefix.empty() ? solver.parent_path() / solver.stem()
                         : folder       ? prefix / solver.stem()
                                        : prefix;
  spec.snapshot_format = o.text("snapshot_format") == "SAFETENSORS" ? kSafetensors : kCaffemodel;
  if (o.text("snapshot_format") == "HDF5") {
    spec.warnings.push_back(
        {Code::no_effect, o.where("snapshot_format").str() +
                              ": snapshots are written in Caffe's binary format, not as HDF5"});
  }
}

void read_run(const Options& o, SolverSpec& spec) {
  o.hint("layer_wise_reduce");
  spec.on_gpu = o.text("solver_mode") == "GPU";
  spec.device_id = static_cast<int>(o.integer("device_id"));
  if (o.integer("random_seed") >= 0) spec.seed = o.integer("random_seed");
  for (const std::string& list : o.texts("weights")) {
    for (const std::string& name : split(list, ','))
      spec.weights.push_back(resolve_path(name, o.where().file));
  }
  spec.max_iter = count_of(o, "max_iter");
  spec.display = count_of(o, "display");
  spec.stop_patience = count_of(o, "stop_patience");
  spec.rule.ema_decay = fraction(o, "ema_decay");
  spec.rule.clip = o.real("clip_gradients");
  spec.rule.iter_size = o.extent("iter_size");
  spec.rule.average_loss =
      std::min<int64_t>(o.extent("average_loss"), std::max<int64_t>(spec.max_iter, 1));
}

}  // namespace

SolverSpec SolverSpec::read(const Options& solver, std::vector<Report>& problems,
                            const Options& own_net) {
  SolverSpec spec;
  using Part = std::function<void(const Options&, SolverSpec&)>;
  const Part nets = [&](const Options& o, SolverSpec& into) { read_nets(o, own_net, into); };
  for (const Part& part : std::initializer_list<Part>{read_run, read_optimizer, read_schedule,
                                                      read_tests, read_snapshots, nets}) {
    try {
      part(solver, spec);
    } catch (const Error& error) {
      problems.push_back(error);
    }
  }
  return spec;
}

Settings SolverSpec::completed(Settings settings, Turn turn) const {
  if (settings.device == DeviceChoice::automatic && !on_gpu) settings.device = DeviceChoice::cpu;
  if (!settings.gpu && turn.ranks == 1) settings.gpu = device_id;
  return settings;
}

}  // namespace mini
