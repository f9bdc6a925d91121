#include "tools/common/data_scan.h"

#include <algorithm>
#include <mutex>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/data/source.h"
#include "core/engine/batch_runner.h"

namespace mini {
namespace {

constexpr size_t kMostListed = 100;

// Notes a record that cannot be read and gives zeros in its place, so that the scan goes on.
class Forgiving : public Source {
 public:
  explicit Forgiving(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::string name() const override { return source_->name(); }
  int64_t size() const override { return source_->size(); }
  int64_t row_bytes() const override { return source_->row_bytes(); }
  std::string record_at(int64_t position) const override { return source_->record_at(position); }
  std::string place_in(int64_t position, int top, int64_t element) const override {
    return source_->place_in(position, top, element);
  }
  bool is_costly() const override { return source_->is_costly(); }
  bool varies() const override { return source_->varies(); }

  void read(int64_t position, std::byte* row) const override {
    if (!attempt(position, [&] { source_->read(position, row); }))
      std::fill_n(row, row_bytes(), std::byte{});
  }

  ShapedRow read_shaped(int64_t position) const override {
    ShapedRow row;
    if (!attempt(position, [&] { row = source_->read_shaped(position); }))
      row.bytes.resize(row_bytes());
    return row;
  }

  std::optional<Report> take_problem(int64_t position) const {
    const std::lock_guard lock(mutex_);
    auto found = problems_.extract(position);
    return found ? std::optional(found.mapped()) : std::nullopt;
  }

 private:
  bool attempt(int64_t position, const std::function<void()>& read) const {
    const std::optional<Report> problem = try_record(*source_, position, read);
    const std::lock_guard lock(mutex_);
    if (problem) problems_[position] = *problem;
    return !problem;
  }

  std::shared_ptr<const Source> source_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, Report> problems_;
};

// A contract, and the layer that declares it.
struct Demand {
  const Node* node;
  Contract contract;
};

// By layer: the highest of its labels or indices that are too high, and the advice for that one.
using Highest = std::map<std::string, std::pair<float, std::string>>;

// Scans what one data layer gives: its tops, and what follows from them alone through layers that
// have no weights. That part of the net is run; the contracts are then tested on the host.
class Scanner {
 public:
  Scanner(const Net& net, const Node& data, int64_t iter_size, Highest& highest)
      : highest_(highest),
        net_(net),
        data_(data),
        iter_size_(iter_size),
        source_(std::make_shared<Forgiving>(data.source)) {
    choose_values();
  }

  void run(DataScan& scan) {
    DeviceState device_state({.device = DeviceChoice::cpu, .separate_buffers = false});
    PlanRequest request = plan_request(device_state.settings(), "scan", {});
    for (const auto& entry : demands_) request.kept_values.push_back(entry.first);
    BatchRunner runner(device_state, part_, request);
    for (int64_t batch = 0; batch * data_.batch_size < source_->size(); ++batch) {
      try {
        runner.run();
      } catch (const Error& error) {
        if (error.code != Code::record_invalid) throw;
        std::optional<Report> problem = source_->take_problem(batch);
        if (!problem && error.source == source_->name())
          problem = error;  // the net does not fit it
        note(problem, batch, 0, scan);
        runner.seek(batch + 1);
        continue;
      }
      std::map<int, Array> arrays;
      for (const auto& entry : demands_) arrays[entry.first] = runner.value(entry.first);
      const int64_t rows = std::min(data_.batch_size, source_->size() - batch * data_.batch_size);
      for (int64_t row = 0; row < rows; ++row)
        note(check_record(arrays, batch, row), batch, row, scan);
    }
    scan.lines.push_back(
        cat(source_->name(), ": ", counted(source_->size(), "record"), ", ", bad_, " bad"));
    for (const auto& [id, counts] : histograms_)
      scan.lines.push_back(cat("  ", net_.values[id].name, ": ", histogram(counts)));
  }

 private:
  void choose_values() {
    std::set<int> derived;
    for (const PortSpec& top : data_.tops) {
      derived.insert(top.id);
      demands_[top.id].push_back({&data_, Contract{}});
    }
    for (const Node& node : net_.nodes) {
      bool follows = !node.bottoms.empty() && node.params.empty();
      for (const PortSpec& bottom : node.bottoms) {
        follows &= derived.contains(bottom.id);
        if (!derived.contains(bottom.id) || net_.source_of(bottom.id) != &data_) continue;
        for (const Contract& contract : bottom.contracts)
          demands_[bottom.id].push_back({&node, contract});
      }
      for (size_t i = 0; i < node.tops.size() && follows; ++i) derived.insert(node.tops[i].id);
    }
    part_ = cut(net_);
    for (Node& node : part_.nodes) {
      if (node.source)
        node.source =
            node.number == data_.number ? source_ : std::make_shared<Forgiving>(node.source);
    }
    part_.reshape = [this](const Net& /*self*/, const Shapes& shapes) {
      return cut(net_.reshape(net_, shapes));
    };
  }

  // Keeps the layers that the demanded values need, with nothing in them that could raise a fault.
  Net cut(const Net& whole) const {
    Net part{.phase = whole.phase, .values = whole.values};
    for (Value& value : part.values) {
      value.loss_weight = 0;
      value.readers = 2;  // neither an output nor fused away
    }
    part.nodes.resize(whole.nodes.size());
    std::set<int> needed;
    for (const auto& entry : demands_) needed.insert(entry.first);
    for (const Node& node : whole.nodes) {
      // An image and its mask change shape together.
      if (node.source && node.source->varies() && source_->varies()) needed.insert(node.tops[0].id);
    }
    for (auto n = std::ssize(whole.nodes) - 1; n >= 0; --n) {
      const Node& node = whole.nodes[n];
      part.nodes[n].number = node.number;
      if (std::none_of(node.tops.begin(), node.tops.end(),
                       [&](const PortSpec& top) { return needed.contains(top.id); }))
        continue;
      Node& kept = part.nodes[n] = node;
      for (PortSpec& bottom : kept.bottoms) {
        needed.insert(bottom.id);
        bottom.contracts.clear();
      }
    }
    return part;
  }

  std::optional<Report> check_record(const std::map<int, Array>& arrays, int64_t batch,
                                     int64_t row) {
    std::optional<Report> problem = source_->take_problem(batch * data_.batch_size + row);
    if (problem) {
      data_.spec.blame(*problem);
      return problem;
    }
    for (const auto& [id, demands] : demands_) {
      const Array& array = arrays.at(id);
      const float* first = array.values.data() + row * array.shape.count(1);
      const float* last = first + array.shape.count(1);
      const auto labels = [](const Demand& d) { return d.contract.kind == Contract::Kind::labels; };
      if (std::any_of(demands.begin(), demands.end(), labels))
        count_labels(histograms_[id], first, last);
      for (const Demand& demand : demands) {
        const float* bad =
            std::find_if_not(first, last, [&](float x) { return demand.contract.domain.holds(x); });
        if (bad != last) note_highest(demand, first, last);
        if (bad == last || problem) continue;
        problem = demand.contract.broken_by(*bad);
        problem->blob = net_.values[id].name;
        problem->index = Format{array.shape}.index_at(bad - array.values.data());
        demand.node->spec.blame(*problem);
      }
    }
    return problem;
  }

  void note_highest(const Demand& demand, const float* first, const float* last) {
    const Contract& contract = demand.contract;
    for (; contract.domain.whole && first != last; ++first) {
      const bool is_void = *first == 255 && contract.kind == Contract::Kind::labels;
      if (*first < contract.domain.high || *first > kLargestLabel ||
          contract.domain.holds(*first) || is_void)
        continue;
      auto& [highest, advice] = highest_[demand.node->spec.name];
      if (*first > highest) advice = contract.broken_by(highest = std::floor(*first)).help;
    }
  }

  static void count_labels(std::map<float, int64_t>& counts, const float* first,
                           const float* last) {
    while (first != last) {  // a mask is mostly runs
      const float* end = std::find_if(first + 1, last, [&](float x) { return x != *first; });
      if (is_finite(*first) && *first == std::trunc(*first)) counts[*first] += end - first;
      first = end;
    }
  }

  void note(std::optional<Report> problem, int64_t batch, int64_t row, DataScan& scan) {
    if (!problem || ++bad_ > static_cast<int64_t>(kMostListed)) return;
    problem->source = source_->name();
    problem->record = source_->record_at(batch * data_.batch_size + row);
    problem->phase = name_of(net_.phase);
    if (net_.phase == Phase::train) problem->iteration = batch / iter_size_;
    scan.problems.push_back(*problem);
  }

  // With many classes, the first and last are those that show a numbering mistake.
  static std::string histogram(const std::map<float, int64_t>& counts) {
    constexpr int64_t kShownAtEachEnd = 50;
    std::vector<std::string> parts;
    for (const auto& [label, count] : counts)
      parts.push_back(cat(static_cast<int64_t>(label), ": ", count));
    if (std::ssize(parts) > 2 * kShownAtEachEnd) {
      parts.insert(parts.erase(parts.begin() + kShownAtEachEnd, parts.end() - kShownAtEachEnd),
                   "...");
    }
    return cat(counted(std::ssize(counts), "label"), " (", join(parts), ')');
  }

  Highest& highest_;
  const Net& net_;
  const Node& data_;
  int64_t iter_size_;
  std::shared_ptr<Forgiving> source_;
  Net part_;
  std::map<int, std::vector<Demand>> demands_;  // by value
  std::map<int, std::map<float, int64_t>> histograms_;
  int64_t bad_ = 0;
};

}  // namespace

DataScan scan_data(const std::vector<const Net*>& nets, int64_t iter_size) {
  DataScan scan;
  Highest highest;
  for (const Net* net : nets) {
    for (const Node& node : net->nodes) {
      if (node.source) Scanner(*net, node, iter_size, highest).run(scan);
    }
  }
  for (Report& problem : scan.problems) {
    const auto most = highest.find(problem.layer);
    const bool too_high =
        (problem.code == Code::label_out_of_range || problem.code == Code::index_out_of_range) &&
        problem.value > 0;
    if (too_high && most != highest.end() && problem.value <= most->second.first)
      problem.help = most->second.second;
  }
  return scan;
}

}  // namespace mini
