// Which records two datasets have in common, by name and by content.
#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "core/base/text.h"
#include "core/health/data_checks.h"

namespace mini::health {
namespace {

// An image and its mask often differ in the words of their names, and agree in the numbers.
std::string identity_of(const std::string& key) {
  std::string name = name_in_key(key);
  if (name.find_first_of("0123456789") == std::string::npos) return name;
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) == 0; });
  return name;
}

std::optional<Report> check_names(const Node& inputs, const Node& targets, const Budget& budget) {
  const Source& a = *inputs.source;
  const Source& b = *targets.source;
  // The rows of an HDF5 file have numbers and no names.
  if (a.size() != b.size() || !inputs.spec.traits().reads_images ||
      !targets.spec.traits().reads_images)
    return std::nullopt;
  std::unordered_set<std::string> unmatched;
  std::vector<std::pair<int64_t, std::string>> others;
  const int64_t seen = budget.walk(a, 1 << 15, [&](int64_t position) {
    std::string name = identity_of(a.record_at(position));
    std::string other = identity_of(b.record_at(position));
    if (name == other) return true;
    unmatched.insert(std::move(name));
    others.emplace_back(position, std::move(other));
    return true;
  });
  std::erase_if(others, [&](const auto& other) { return !unmatched.contains(other.second); });
  // A sample holds both places of a record only by chance.
  const double moved = static_cast<double>(others.size()) * static_cast<double>(a.size()) /
                       static_cast<double>(seen);
  if (others.size() < 2 || moved < 0.1 * static_cast<double>(seen)) return std::nullopt;
  const int64_t position = std::ranges::min(others).first;
  return blamed({.code = Code::out_of_step,
                 .message = cat("layers ", inputs.spec.name, " and ", targets.spec.name,
                                " read the same names in different orders"),
                 .help = "convert both in one order, as one run of mini_data pairs does",
                 .because = cat("row ", position, " pairs \"", a.record_at(position), "\" of ",
                                a.name(), " with \"", b.record_at(position), "\" of ", b.name())},
                targets);
}

// Two samples of large sets share few records, so a test record is also looked for under its name.
std::optional<Report> check_leak(const Column& train, const Column& test, const Budget& budget) {
  constexpr int64_t kRecords = 2048;
  constexpr int64_t kLeastElements = 16;  // smaller records may be equal by chance
  const Source& a = train.source();
  const Source& b = test.source();
  if (test.data->tops[test.top].shape.count(1) < kLeastElements) return std::nullopt;
  struct Tested {
    int64_t position;
    uint64_t fingerprint;
  };
  std::vector<Tested> tested;
  std::unordered_map<uint64_t, int64_t> trained;
  budget.share(0.3).walk(b, kRecords, [&](int64_t position) {
    tested.push_back({position, b.fingerprint(position)});
    return true;
  });
  const int64_t sampled = budget.share(0.4).walk(a, kRecords, [&](int64_t position) {
    trained.emplace(a.fingerprint(position), position);
    return true;
  });
  if (2 * std::ssize(trained) <= sampled) return std::nullopt;  // the records are few, or blank
  const auto copies = [&] {
    return std::ranges::count_if(
        tested, [&](const Tested& one) { return trained.contains(one.fingerprint); });
  };
  const int64_t by_chance = copies();
  std::unordered_set<std::string> names;
  for (const Tested& one : tested) names.insert(name_in_key(b.record_at(one.position)));
  if (sampled < a.size()) {
    budget.walk(a, INT64_MAX, [&](int64_t position) {
      if (names.contains(name_in_key(a.record_at(position))))
        trained.emplace(a.fingerprint(position), position);
      return true;
    });
  }
  const int64_t found = copies();
  const double likely = std::max(
      static_cast<double>(found),
      by_chance < 8 ? 0 : static_cast<double>(by_chance * a.size()) / static_cast<double>(sampled));
  if (found < 3 || likely < 0.1 * static_cast<double>(tested.size())) return std::nullopt;
  const Tested& first = *std::ranges::find_if(
      tested, [&](const Tested& one) { return trained.contains(one.fingerprint); });
  return blamed({.code = Code::test_leak,
                 .message = cat(sampled < a.size() ? "at least " : "", found, " of ", tested.size(),
                                " test records that were compared are also in ", a.name()),
                 .help = "hold the test's records out of training, as mini_data --val does: its "
                         "score flatters the net",
                 .because = cat('"', b.record_at(first.position), "\" has the content of \"",
                                a.record_at(trained[first.fingerprint]), '"'),
                 .source = b.name()},
                *test.data);
}

}  // namespace

void check_pairs(const Job& job, const Budget& budget, std::vector<Report>& warnings) {
  for (const KeyedNet& keyed : job.nets) {
    for (const auto& [inputs, targets] : keyed.net->paired) {
      if (const auto warning =
              check_names(keyed.net->nodes[inputs], keyed.net->nodes[targets], budget))
        warnings.push_back(*warning);
    }
  }
}

// Where one test has a set of its own, another on the training set is meant.
void check_leaks(const Job& job, const Budget& budget, std::vector<Report>& warnings) {
  const std::vector<Column> inputs = inputs_of(job.train());
  if (inputs.empty()) return;
  for (size_t net = 1; net < job.nets.size(); ++net) {
    const std::vector<Column> tested = inputs_of(*job.nets[net].net);
    const Column* other = counterpart(tested, inputs[0]);
    if (other == nullptr ||
        (job.nets.size() > 2 && other->source().name() == inputs[0].source().name()))
      continue;
    if (const auto warning = check_leak(inputs[0], *other, budget)) warnings.push_back(*warning);
  }
}

}  // namespace mini::health
