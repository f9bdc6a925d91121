// What the nets and the solver show by themselves.
#include <algorithm>

#include "core/base/problems.h"
#include "core/base/text.h"
#include "core/health/job.h"

namespace mini::health {
namespace {

using Reports = std::vector<Report>;

// By node: whether a gradient from one of these values reaches it.
template <class Starts>
std::vector<bool> reached_from(const Net& net, const Starts& starts) {
  std::vector<bool> values(net.values.size());
  std::vector<bool> nodes(net.nodes.size());
  for (auto n = std::ssize(net.nodes) - 1; n >= 0; --n) {
    const Node& node = net.nodes[n];
    nodes[n] = std::ranges::any_of(node.tops, [&](const PortSpec& top) {
      return top.gradient && (values[top.id] || starts(net.values[top.id]));
    });
    const std::vector<int64_t>& down = node.spec.propagate_down;
    for (size_t i = 0; i < node.bottoms.size() && nodes[n]; ++i) {
      if (node.bottoms[i].gradient && (down.empty() || down[i] != 0 || net.force_backward))
        values[node.bottoms[i].id] = true;
    }
  }
  return nodes;
}

// By parameter, since layers may share one.
template <class Starts>
std::vector<bool> params_reached(const Net& net, const Starts& starts) {
  const std::vector<bool> nodes = reached_from(net, starts);
  std::vector<bool> params(net.params.size());
  for (size_t n = 0; n < nodes.size(); ++n) {
    for (const PortSpec& port : net.nodes[n].params) params[port.id] = params[port.id] || nodes[n];
  }
  return params;
}

void check_gradients(const Job& job, Reports& warnings) {
  const Net& net = job.train();
  const auto weighted = params_reached(net, [](const Value& v) { return v.loss_weight != 0; });
  const auto by_any_loss =
      params_reached(net, [&](const Value& v) { return net.nodes[v.producer].is_loss; });
  const bool all_frozen = std::ranges::none_of(net.params, &Param::learns);
  std::map<std::pair<std::string, std::string>, std::vector<const Node*>> by_cause;  // and fix
  for (const Node& node : net.nodes) {
    if (node.params.empty() || node.is_repeat) continue;
    const int id = node.params[0].id;
    const Param& param = net.params[id];
    if (!param.has_gradient || (job.trained.contains(job.nets[0].keys[id]) && !all_frozen))
      continue;
    // A constant or a bilinear kernel may be frozen on purpose.
    const Filler::Kind kind = param.filler.kind;
    const bool random = kind != Filler::Kind::constant && kind != Filler::Kind::bilinear;
    if (!param.learns()) {
      if (random || all_frozen)
        by_cause[{param.frozen ? "--freeze names it" : "lr_mult is 0",
                  cat(param.frozen ? "leave it out of --freeze" : "remove the lr_mult",
                      ", or load trained weights under this layer's name")}]
            .push_back(&node);
    } else if (!weighted[id] && by_any_loss[id]) {
      by_cause[{"the only loss above has loss_weight: 0", "set that loss_weight above 0"}]
          .push_back(&node);
    } else if (!weighted[id]) {
      by_cause[{"no gradient leads back here from any loss",
                "check which layers read this one's top, and their propagate_down"}]
          .push_back(&node);
    }
  }
  for (const auto& [cause, nodes] : by_cause) {
    std::vector<std::string> names;
    for (const Node* node : nodes) names.push_back(node->spec.name);
    warnings.push_back(
        blamed({.code = Code::no_gradient,
                .message = "training will never change the weights of " + abridged(names),
                .help = cause.second,
                .because = cause.first},
               *nodes[0]));
  }
}

// A loss that a deploy net replaces by another layer applies that layer itself.
void check_scores(const Net& net, Reports& warnings) {
  for (const Node& loss : net.nodes) {
    const std::string own = loss.spec.traits().deploys_as;
    if (own.empty() || loss.bottoms.empty() || net.values[loss.tops[0].id].loss_weight == 0)
      continue;
    const int scores = net.behind_aliases(loss.bottoms[0].id);
    const Node& maker = net.nodes[net.values[scores].producer];
    const auto bounds = std::ranges::find(maker.tops, scores, &PortSpec::id)->bounds;
    if (!bounds || (*bounds)[0] != 0) continue;
    warnings.push_back(blamed(
        {.code = Code::squashed_scores,
         .message = cat("layer ", loss.spec.name, " wants raw scores, and ", maker.spec.name,
                        is_finite((*bounds)[1]) ? cat(" squashes them into [0, ", (*bounds)[1], ']')
                                                : " cuts them off at 0"),
         .help = cat("remove ", maker.spec.name, ", or give the loss that layer's bottom"),
         .because = cat(loss.spec.type, " applies a ", own, " itself")},
        maker));
  }
}

void check_stored_weights(const Job& job, Reports& warnings) {
  std::vector<Report> found;
  for (const Node& node : job.train().nodes) {
    for (const PortSpec& port : node.params) {
      if (port.if_trained_at_zero && !job.trained.contains(job.nets[0].keys[port.id]))
        found.push_back(blamed(*port.if_trained_at_zero, node));
    }
  }
  for (const Report& warning : merged(found)) warnings.push_back(warning);
}

void check_schedule(const Job& job, Reports& warnings) {
  constexpr int64_t kLeastIterations = 50;
  if (job.max_iter - job.start < kLeastIterations) return;
  const RateSchedule& schedule = job.rule.schedule;
  const auto rate = [&](int64_t i) {
    return schedule.at(
        i, schedule.steps_at(i, job.rule.stepvalues.data(), std::ssize(job.rule.stepvalues)));
  };
  const float peak = std::max(schedule.base, rate(job.max_iter - 1));
  for (const auto& [percent, share] : {std::pair(15, 0.05F), std::pair(45, 1.01e-3F)}) {
    const int64_t at = job.max_iter * percent / 100;
    if (at < schedule.warmup || std::max(rate(at), rate(job.max_iter - 1)) > share * peak) continue;
    std::vector<std::string> given;
    for (const char* option : {"gamma", "power"}) {
      if (job.solver.has(option)) given.push_back(cat(option, ": ", job.solver.real(option)));
    }
    if (job.solver.has("stepsize")) given.push_back(cat("stepsize: ", schedule.stepsize));
    if (!job.rule.stepvalues.empty())
      given.push_back("stepvalue: " + bracketed(job.rule.stepvalues));
    warnings.push_back({.code = Code::rate_vanishes,
                        .message = cat("the rate is down from ", peak, " to ", rate(at),
                                       " at iteration ", at, " of ", job.max_iter),
                        .help = peak == 0 ? "set base_lr above 0"
                                          : "stepsize, stepvalue and gamma go by iterations, not "
                                            "epochs: stretch the schedule, or lower max_iter",
                        .because = cat("lr_policy is \"", job.solver.text("lr_policy"), '"',
                                       given.empty() ? "" : ", with ", join(given)),
                        .where = job.solver.where(peak == 0 ? "base_lr" : "lr_policy")});
    return;
  }
}

void check_test(const Job& job, size_t test, Reports& warnings) {
  const KeyedNet& keyed = job.nets[test + 1];
  const std::set<std::string> shared(job.nets[0].keys.begin(), job.nets[0].keys.end());
  std::vector<Report> untrained;
  for (const Node& node : keyed.net->nodes) {
    if (!node.params.empty()) {
      const std::string& key = keyed.keys[node.params[0].id];
      const Param& param = keyed.net->params[node.params[0].id];
      if (!shared.contains(key) && !job.trained.contains(key) && param.lr_mult != 0.0F) {
        untrained.push_back(
            blamed({.code = Code::test_mismatch,
                    .message = "the test net has weights that training never reaches",
                    .help = "give the layer the name that it has in the train net",
                    .because = "the two nets share weights by the names of their layers"},
                   node));
      }
    }
    const TestSize& size = job.tests[test];
    const int64_t read = size.batches * node.batch_size;
    if (!node.source || size.records || read * 10 >= node.source->size() * 9) continue;
    warnings.push_back(
        {.code = Code::test_coverage,
         .message = cat("a test reads ", read, " of the ", node.source->size(), " records of ",
                        node.source->name()),
         .help = cat("set test_iter to ", ceil_div(node.source->size(), node.batch_size),
                     ", or test_whole_set: true in its place"),
         .because = cat("test_iter is ", size.batches, ", and layer ", node.spec.name,
                        " has batch_size: ", node.batch_size),
         .where = job.solver.where("test_iter")});
  }
  for (const Report& warning : merged(untrained)) warnings.push_back(warning);
}

}  // namespace

std::vector<Report> check_nets(const Job& job) {
  Reports warnings;
  check_gradients(job, warnings);
  check_scores(job.train(), warnings);
  check_stored_weights(job, warnings);
  check_schedule(job, warnings);
  for (size_t test = 0; test < job.tests.size(); ++test) check_test(job, test, warnings);
  return warnings;
}

}  // namespace mini::health
