#include "core/net/setup.h"

#include "core/base/text.h"
#include "core/net/node.h"

namespace mini {
namespace {

// Beyond this a float no longer holds every integer.
constexpr int64_t kLargestIndex = int64_t{1} << 24;

Contract whole_numbers(Contract::Kind kind, const Extent& limit) {
  if (limit > kLargestIndex) {
    throw Error({.code = Code::size_overflow,
                 .message = cat("indices up to ", limit.size,
                                " do not fit a float, which is exact up to ", kLargestIndex),
                 .help = "split the table or the classes over several layers"});
  }
  return {
      .kind = kind, .domain = {0, static_cast<float>(limit.size), true}, .origin = limit.origin};
}

Contract ignoring(Contract contract, const Options& options, std::string_view block) {
  contract.ignore_option = cat(block, ".ignore_label");
  contract.domain.ignores = options.has("ignore_label");
  contract.domain.ignored = static_cast<float>(options.integer("ignore_label"));
  return contract;
}

PortSpec fresh_port(const Shape& shape) {
  return {.shape = shape, .seen = shape, .origins = AxisOrigins(shape.rank()), .declared = true};
}

}  // namespace

PortSpec& Port::spec() const { return node_->port(slot_); }
Shape Port::shape() const { return spec().shape; }

std::string Port::name() const {
  const auto& names = slot_.role == Role::bottom ? node_->spec.bottoms : node_->spec.tops;
  const bool named =
      (slot_.role == Role::bottom || slot_.role == Role::top) && slot_.index < std::ssize(names);
  return named ? names[slot_.index] : slot_.str();
}

Extent Port::dim(int axis) const {
  if (const int needed = axis < 0 ? -axis : axis + 1; needed > rank()) min_rank(needed);
  const int at = axis < 0 ? axis + rank() : axis;
  return {spec().shape[at], spec().origins[at]};
}

int Port::axis(const Options& options, std::string_view field) const {
  const int64_t given = options.integer(field);
  if (given < -rank() || given >= rank()) {
    mismatch(cat(field, " is ", given, ", and ", name(), " has the shape ", shape()),
             rank() == 0 ? "give the layer a bottom with axes"
                         : cat("set ", field, " between ", -rank(), " and ", rank() - 1));
  }
  node_->mixes_rows |= given == 0 || given == -rank();
  return static_cast<int>(given < 0 ? given + rank() : given);
}

void Port::mismatch(const std::string& message, const std::string& help,
                    const std::optional<Shape>& expected) const {
  Report report{.code = Code::shape_mismatch,
                .message = message,
                .help = help,
                .blob = name(),
                .actual_shape = shape().dims()};
  if (expected) report.expected_shape = expected->dims();
  throw Error(report);
}

Port Port::rank(int axes) const {
  spec().shape_contract.least_axes = axes;
  spec().shape_contract.no_more_axes = true;
  if (rank() == axes) return *this;
  mismatch(cat(name(), " has the shape ", shape(), ", and must have ", axes,
               axes == 1 ? " axis" : " axes"),
           "put a Reshape layer before this one");
}

Port Port::min_rank(int axes) const {
  spec().shape_contract.least_axes = std::max(spec().shape_contract.least_axes, axes);
  if (rank() >= axes) return *this;
  mismatch(cat(name(), " has the shape ", shape(), ", and must have at least ", axes,
               axes == 1 ? " axis" : " axes"),
           "put a Reshape layer before this one");
}

Port Port::shaped(const Shape& expected, const std::string& help) const {
  if (shape() == expected) return *this;
  mismatch(cat(name(), " has the shape ", shape(), ", and must have ", expected), help, expected);
}

Port Port::shaped_like(const Port& other) const {
  if (other.slot_.role == Role::bottom && other.slot_ != slot_)
    spec().shape_contract.like_bottom = other.slot_.index;
  if (shape() == other.shape()) return *this;
  mismatch(cat(name(), " has the shape ", shape(), ", and ", other.name(), " has ", other.shape()),
           "the two must agree: check the layers that make them", other.shape());
}

Port Port::indices_below(const Extent& limit) const {
  spec().contracts.push_back(whole_numbers(Contract::Kind::indices, limit));
  return no_gradient();
}

Port Port::labels_below(const Extent& classes) const {
  spec().contracts.push_back(whole_numbers(Contract::Kind::labels, classes));
  return no_gradient();
}

Port Port::labels_below(const Extent& classes, const Options& options,
                        std::string_view block) const {
  spec().contracts.push_back(
      ignoring(whole_numbers(Contract::Kind::labels, classes), options, block));
  return no_gradient();
}

Port Port::probabilities(const Options& options, std::string_view block) const {
  const std::string help =
      cat("scale a 0/255 mask by 1/255, or give a void value as ", block, ".ignore_label");
  spec().contracts.push_back(
      ignoring({.kind = Contract::Kind::targets, .domain = {0, 1}, .help = help}, options, block));
  return no_gradient();
}

Port Port::mask() const {
  spec().contracts.push_back({.kind = Contract::Kind::mask,
                              .domain = {.low = 0, .high = 2, .whole = true, .row = dim(-1)}});
  return no_gradient();
}

Port Port::within(float low, float high, const std::string& help) const {
  spec().contracts.push_back({.kind = Contract::Kind::range, .domain = {low, high}, .help = help});
  return *this;
}

Port Port::finite() const {
  spec().contracts.emplace_back();
  return *this;
}

Port Port::named(const std::string& name) const {
  spec().name = name;
  return *this;
}

Port Port::time_first() const {
  spec().time_first = true;
  return *this;
}

Port Port::no_gradient() const {
  spec().gradient = false;
  return *this;
}

Port Port::updated_by_forward() const {
  spec().updated = true;
  return no_gradient();
}

Port Port::carried() const {
  spec().carried = true;
  return *this;
}

Port Port::sized_by(int axis, const Extent& extent) const {
  spec().origins.at(axis < 0 ? axis + rank() : axis) = extent.origin;
  return *this;
}

Port Port::bounded(float low, float high) const {
  spec().bounds = {low, high};
  return *this;
}

Port Port::any_type() const {
  spec().any_type = true;
  return *this;
}

Port Port::f32_gradient() const {
  spec().f32_gradient = true;
  return *this;
}

Port Port::typed(Type type) const {
  spec().type = type;
  return *this;
}

Port Port::channels_last() const {
  spec().layout = PortSpec::LayoutRule::channels_last;
  return *this;
}

Port Port::any_layout() const {
  spec().layout = PortSpec::LayoutRule::any;
  return *this;
}

Port Port::seen_as(const Shape& other) const {
  if (other.count() != count())
    mismatch(cat(name(), " has the shape ", shape(), ", and cannot be seen as ", other),
             "the counts must agree", other);
  spec().seen = other;
  return *this;
}

Port Port::aliases(const Port& bottom) const {
  if (bottom.count() != count()) {
    bottom.mismatch(
        cat(bottom.name(), " has the shape ", bottom.shape(), ", and cannot become ", shape()),
        "the two must have as many elements", shape());
  }
  spec().alias_of = bottom.slot_.index;
  return *this;
}

Phase Setup::phase() const { return node_.spec.phase; }
Options Setup::options(std::string_view block) const { return node_.spec.options.child(block); }
int Setup::bottom_count() const { return static_cast<int>(node_.bottoms.size()); }
int Setup::top_count() const { return static_cast<int>(node_.spec.tops.size()); }

Port Setup::bottom(int i) {
  if (i >= bottom_count()) {
    node_.spec.options.refuse("",
                              cat(node_.spec.type, " needs at least ", counted(i + 1, "bottom"),
                                  ", and the prototxt gives ", bottom_count()),
                              "add the missing bottom");
  }
  node_.bottoms.at(i).declared = true;
  return {node_, {Role::bottom, i}};
}

// An axis that keeps the size it has in bottom 0 also keeps its origin.
Port Setup::top(int i, const Shape& shape) {
  if (i >= std::ssize(node_.tops)) node_.tops.resize(i + 1);
  PortSpec& top = node_.tops.at(i) = fresh_port(shape);
  if (!node_.bottoms.empty()) {
    const PortSpec& from = node_.bottoms[0];
    for (int axis = 0; axis < std::min(shape.rank(), from.shape.rank()); ++axis) {
      if (shape[axis] == from.shape[axis]) top.origins[axis] = from.origins[axis];
    }
  }
  return {node_, {Role::top, i}};
}

Port Setup::loss() {
  node_.is_loss = true;
  return top(0, {});
}

Port Setup::param(const Shape& shape, const Filler& filler) {
  node_.params.emplace_back(fresh_port(shape)).filler = filler;
  return {node_, {Role::param, static_cast<int>(node_.params.size()) - 1}};
}

Port Setup::param(const Array& start) {
  MINI_CHECK(start.shape.count() == std::ssize(start.values));
  const Port port = param(start.shape, Filler{.kind = Filler::Kind::gaussian});  // not zeros
  node_.params.back().start = std::make_shared<Array>(start);
  return port;
}

Port Setup::scratch(const Shape& shape) {
  node_.scratch.push_back(fresh_port(shape));
  return {node_, {Role::scratch, static_cast<int>(node_.scratch.size()) - 1}};
}

void Setup::backward_reads(const std::vector<Slot>& slots) {
  node_.stages = {Stage{.reads = slots}};
}

void Setup::backward_stage(const std::string& name, const std::vector<Slot>& reads,
                           const std::vector<Slot>& writes) {
  node_.stages.push_back({name, reads, writes});
}

void Setup::makes_batches(Batches batches) {
  node_.is_input = true;
  node_.batches = std::move(batches);
}

const Layer* Setup::first() const { return node_.first.get(); }
void Setup::formulas() { node_.formulas = true; }
void Setup::flat_at_zero() { node_.flat_at_zero = true; }
void Setup::adds_bottoms() { node_.adds_bottoms = true; }

void Setup::warn(Report warning) {
  node_.spec.blame(warning);
  node_.warnings.push_back(std::move(warning));
}

void Setup::mixes_samples() { node_.mixes_rows = true; }
void Setup::estimates_gradient() { node_.estimates_gradient = true; }
void Setup::runs_only_on(DeviceKind device) { node_.only_on = device; }

}  // namespace mini
