// The only file that includes cuDNN's frontend, which is slow to compile.
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <regex>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/device/step_context.h"
#include "core/formula/kernel.h"
#include "cuda/kernels.h"
#include "cuda/libraries.h"
#include "cuda/machine.h"

namespace mini::cuda {
namespace {

namespace fe = cudnn_frontend;
using Result = Convolution::Result;

enum Uid : int64_t { kFirst = 1, kSecond, kOut, kBias, kPositive, kSums, kSquares };

[[noreturn]] void fail(const std::string& explanation) {
  check(cudaPeekAtLastError());
  throw Error({.code = Code::device_fault,
               .message = "cuDNN failed: " + explanation,
               .help = "check the GPU's free memory and run mini_check; then try --mode debug",
               .because = describe(read_versions())});
}

std::shared_ptr<fe::graph::Graph> graph_in(Type type) {
  auto graph = std::make_shared<fe::graph::Graph>();
  graph
      ->set_io_data_type(type == Type::bf16   ? fe::DataType_t::BFLOAT16
                         : type == Type::fp16 ? fe::DataType_t::HALF
                                              : fe::DataType_t::FLOAT)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  return graph;
}

class GraphMaker {
 public:
  explicit GraphMaker(const Convolution& c)
      : c_(c), s_(c.shape), flat_(s_.in[0] == 1 && s_.kernel[0] == 1 && s_.pad[0] == 0) {}

  std::shared_ptr<fe::graph::Graph> make(bool fused) const {
    auto graph = graph_in(c_.x.type());
    const Format x = format(s_.batch, s_.in_channels, s_.in);
    const Format w = format(s_.out_channels, s_.in_channels / s_.groups, s_.kernel);
    const Format y = format(s_.batch, s_.out_channels, s_.out);
    const auto input = [&](const Format& f, Uid uid) {
      return graph->tensor(fe::graph::Tensor_attributes()
                               .set_dim(f.shape.dims())
                               .set_stride(strides(f))
                               .set_uid(uid));
    };

    std::shared_ptr<fe::graph::Tensor_attributes> out;
    if (c_.result == Result::y)
      out = graph->conv_fprop(input(x, kFirst), input(w, kSecond),
                              attributes<fe::graph::Conv_fprop_attributes>());
    if (c_.result == Result::x)
      out = graph->conv_dgrad(input(y, kFirst), input(w, kSecond),
                              attributes<fe::graph::Conv_dgrad_attributes>());
    if (c_.result == Result::w)
      out = graph->conv_wgrad(input(y, kFirst), input(x, kSecond),
                              attributes<fe::graph::Conv_wgrad_attributes>());
    const Format& result = c_.result == Result::y ? y : c_.result == Result::x ? x : w;
    out->set_dim(result.shape.dims()).set_stride(strides(result));
    const auto pointwise = [](fe::PointwiseMode_t mode) {
      return fe::graph::Pointwise_attributes().set_mode(mode);
    };
    const auto give = [](const auto& port, const Format& f, Uid uid) {
      port->set_output(true).set_dim(f.shape.dims()).set_stride(strides(f)).set_uid(uid);
      if (uid != kOut) port->set_data_type(fe::DataType_t::FLOAT);
    };
    const Format by_channel = format(1, c_.channels(), {1, 1, 1});
    if (fused && c_.bias)
      out = graph->pointwise(out, input(by_channel, kBias), pointwise(fe::PointwiseMode_t::ADD));
    if (fused && c_.relu) out = graph->pointwise(out, pointwise(fe::PointwiseMode_t::RELU_FWD));
    if (fused && c_.mask)
      out =
          graph->pointwise(out, input(result, kPositive), pointwise(fe::PointwiseMode_t::RELU_BWD));
    give(out, result, kOut);
    if (fused && c_.squares) {
      const auto [sums, squares] = graph->genstats(out, {});
      give(sums, by_channel, kSums);
      give(squares, by_channel, kSquares);
    } else if (fused && c_.sums) {
      give(graph->reduction(out,
                            fe::graph::Reduction_attributes().set_mode(fe::ReductionMode_t::ADD)),
           by_channel, kSums);
    }
    return graph;
  }

 private:
  std::vector<int64_t> spatial(const ConvShape::Axes& axes) const {
    return {axes.begin() + (flat_ ? 1 : 0), axes.end()};
  }

  Format format(int64_t outer, int64_t channels, const ConvShape::Axes& axes) const {
    return {Shape{outer, channels} + Shape(spatial(axes))};
  }

  // cuDNN tells the layout from the strides, even those of an axis of size 1.
  static std::vector<int64_t> strides(const Format& f) {
    std::vector<int64_t> all = {f.shape.count(1), 1};
    for (int axis = 2; axis < f.shape.rank(); ++axis)
      all.push_back(f.shape.count(axis + 1) * f.shape[1]);
    return all;
  }

  template <class Attributes>
  Attributes attributes() const {
    return Attributes()
        .set_padding(spatial(s_.pad))
        .set_stride(spatial(s_.stride))
        .set_dilation(spatial(s_.dilation));
  }

  const Convolution& c_;
  const ConvShape& s_;
  bool flat_;
};

bool accepted(fe::error_t status, std::string& refusals) {
  if (status.is_bad()) refusals = "cuDNN says: " + status.get_message();
  return status.is_good();
}

bool prepare(cudnnHandle_t handle, fe::graph::Graph& graph, std::string& refusals) {
  return accepted(graph.validate(), refusals) &&
         accepted(graph.build_operation_graph(handle), refusals);
}

std::optional<Algorithm> build_plan(cudnnHandle_t handle,
                                    const std::shared_ptr<fe::graph::Graph>& graph, int i,
                                    std::string& refusals) {
  if (!accepted(graph->build_plan_at_index(i), refusals)) return std::nullopt;
  Algorithm algorithm{.workspace = graph->get_workspace_size_plan_at_index(i)};
  if (!accepted(graph->get_plan_name_at_index(i, algorithm.name), refusals)) return std::nullopt;
  algorithm.launch = [=](const Operands& operands, void* workspace) {
    std::unordered_map<int64_t, void*> pointers = {{kFirst, operands.a},
                                                   {kSecond, operands.b},
                                                   {kOut, operands.out},
                                                   {kBias, operands.bias},
                                                   {kPositive, operands.mask}};
    for (const auto& [uid, parts] :
         {std::pair(kSums, operands.sums), std::pair(kSquares, operands.squares)}) {
      if (parts != nullptr) pointers[uid] = static_cast<std::byte*>(parts) + kPartialsHeader;
    }
    fe::error_t status = graph->execute_plan_at_index(handle, pointers, workspace, i);
    if (status.is_bad()) fail(status.get_message());
    if (cudaStream_t stream = nullptr;
        operands.sums != nullptr && cudnnGetStream(handle, &stream) == CUDNN_STATUS_SUCCESS)
      mark_one_part(operands.sums, operands.squares, stream);
  };
  return algorithm;
}

// A plan's name spells its engine and knobs, as in eng67_k2=5_k13=0.
std::optional<Algorithm> build_named(cudnnHandle_t handle,
                                     const std::shared_ptr<fe::graph::Graph>& graph,
                                     const std::string& name) {
  static const std::regex kName(R"(eng(\d{1,9})(_k\d{1,9}=\d{1,9})*)");
  static const std::regex kKnob(R"(_k(\d+)=(\d+))");
  std::smatch whole;
  if (!std::regex_match(name, whole, kName)) return std::nullopt;
  const int engine = std::stoi(whole[1]);
  std::unordered_map<fe::KnobType_t, int64_t> knobs;
  for (std::sregex_iterator knob(name.begin(), name.end(), kKnob), end; knob != end; ++knob) {
    const auto type = static_cast<cudnnBackendKnobType_t>(std::stoi(knob->str(1)));
    knobs[fe::convert_from_backend_knob_type(type)] = std::stoi(knob->str(2));
  }
  std::string refusals;
  if (!prepare(handle, *graph, refusals) || graph->create_execution_plan(engine, knobs).is_bad())
    return std::nullopt;
  return build_plan(handle, graph, 0, refusals);
}

Candidates suggest(cudnnHandle_t handle, const std::shared_ptr<fe::graph::Graph>& graph,
                   const Numerics& numerics, bool exact_f32,
                   const std::shared_ptr<std::string>& refusals) {
  if (!prepare(handle, *graph, *refusals) ||
      !accepted(graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}),
                *refusals)) {
    return {};
  }
  std::vector<fe::NumericalNote_t> barred = {fe::NumericalNote_t::DOWN_CONVERT_INPUTS};
  if (exact_f32) barred.push_back(fe::NumericalNote_t::TENSOR_CORE);
  if (numerics.deterministic) barred.push_back(fe::NumericalNote_t::NONDETERMINISTIC);
  graph->deselect_numeric_notes(barred);

  const auto build = [=](int i) { return build_plan(handle, graph, i, *refusals); };
  const auto compiles = [=](int i) {
    std::vector<fe::BehaviorNote_t> notes;
    return graph->get_behavior_notes_for_plan_at_index(i, notes).is_good() &&
           std::count(notes.begin(), notes.end(), fe::BehaviorNote_t::RUNTIME_COMPILATION) > 0;
  };
  return {static_cast<int>(graph->get_execution_plan_count()), build, compiles};
}

// The four values and their four gradients are numbered from the first two.
enum AttentionUid : int64_t { kValues = 1, kGradients = 5, kTotals = 9, kMask, kSeed, kOffset };

std::shared_ptr<fe::graph::Graph> attention_graph(const Attending& a, bool backward,
                                                  bool deterministic) {
  using Port = std::shared_ptr<fe::graph::Tensor_attributes>;
  auto graph = graph_in(a.values[0].tensor.type());
  const auto fresh = [&] { return graph->tensor(fe::graph::Tensor_attributes()); };
  const auto as_part = [&](const Port& port, int i, int64_t uid) {
    const Tensor& t = a.values[i].tensor;
    port->set_dim({t.dim(0), i == 1 || i == 2 ? a.groups : a.heads, t.dim(1), a.size})
        .set_stride({t.dim(1) * t.dim(2), a.size, t.dim(2), 1})
        .set_uid(uid + i);
    return port;
  };
  const auto as_dense = [](const Port& port, const Shape& shape, int64_t uid) {
    port->set_dim(shape.dims())
        .set_stride({shape.count(1), shape.count(2), shape.count(3), 1})
        .set_uid(uid);
    return port;
  };
  const int64_t samples = a.values[0].tensor.dim(0);
  const auto as_totals = [&](const Port& port) {
    port->set_data_type(fe::DataType_t::FLOAT);
    return as_dense(port, {samples, a.heads, a.values[0].tensor.dim(1), 1}, kTotals);
  };
  const auto word = [&](int64_t uid) {
    Port port = as_dense(fresh(), {1, 1, 1, 1}, uid);
    port->set_data_type(fe::DataType_t::INT64);
    return port;
  };
  const auto with_options = [&](auto attributes) {
    attributes.set_attn_scale(a.scale).set_causal_mask(a.causal);
    // Given an axis of size 1 for the queries, the backward kernel computes nonsense.
    if (a.bias) {
      const int64_t keys = a.bias.dim(1);
      attributes.set_bias(graph->tensor(fe::graph::Tensor_attributes()
                                            .set_dim({samples, 1, a.values[0].tensor.dim(1), keys})
                                            .set_stride({keys, keys, 0, 1})
                                            .set_uid(kMask)));
    }
    if (a.dropout > 0) attributes.set_dropout(a.dropout, word(kSeed), word(kOffset));
    return attributes;
  };
  const auto value = [&](int i) { return as_part(fresh(), i, kValues); };

  if (backward) {
    const auto gradients = graph->sdpa_backward(
        value(0), value(1), value(2), value(3), as_part(fresh(), 3, kGradients), as_totals(fresh()),
        with_options(
            fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(deterministic)));
    for (int i = 0; i < 3; ++i) as_part(gradients[i], i, kGradients)->set_output(true);
  } else {
    const auto [result, totals] =
        graph->sdpa(value(0), value(1), value(2),
                    with_options(fe::graph::SDPA_attributes().set_generate_stats(true)));
    as_part(result, 3, kValues)->set_output(true);
    as_totals(totals)->set_output(true);
  }
  return graph;
}

}  // namespace

struct Cudnn::AttentionGraphs {
  std::array<std::shared_ptr<fe::graph::Graph>, 2> each_way;
  bool accepted = true;
};

std::shared_ptr<const Cudnn::AttentionGraphs> Cudnn::graphs_for(const Attending& a, Run& run) {
  std::string key =
      cat(a.heads, ' ', a.groups, ' ', a.size, ' ', bits_as<uint32_t>(a.scale), ' ',
          bits_as<uint32_t>(a.dropout), ' ', a.causal ? 'c' : ' ', a.bias ? 'b' : ' ');
  for (const Attending::Part& part : a.values) key += part.tensor.format().str();
  std::shared_ptr<const AttentionGraphs> graphs = attentions_[key].lock();
  if (!graphs) {
    // Its kernels are compiled on the spot, which shapes that may not come again are not worth.
    AttentionGraphs made{.accepted = !numerics_.passing};
    for (int way = 0; way < 2 && made.accepted; ++way) {
      made.each_way[way] = attention_graph(a, way == 1, numerics_.deterministic);
      made.accepted = made.each_way[way]->build(handle(), {fe::HeurMode_t::A}).is_good();
    }
    std::erase_if(attentions_, [](const auto& entry) { return entry.second.expired(); });
    attentions_[key] = graphs = std::make_shared<AttentionGraphs>(std::move(made));
  }
  run.context().library_plans->insert(graphs);
  return graphs;
}

bool Cudnn::can_attend(const Attending& a, Run& run) {
  const auto is_small = [](const Attending::Part& p) { return p.tensor.count() <= INT32_MAX; };
  return std::ranges::all_of(a.values, is_small) && graphs_for(a, run)->accepted;
}

void Cudnn::attend(const Attending& a, Run& run) {
  const bool backward = static_cast<bool>(a.gradients[3].tensor);
  const fe::graph::Graph& graph = *graphs_for(a, run)->each_way[backward ? 1 : 0];
  std::unordered_map<int64_t, void*> pointers = {{kTotals, a.totals.raw()}};
  for (int i = 0; i < (backward ? 8 : 4); ++i) {
    const auto& [tensor, first] = i < 4 ? a.values[i] : a.gradients[i - 4];
    pointers[kValues + i] = static_cast<std::byte*>(tensor.raw()) + first * size_of(tensor.type());
  }
  if (a.bias) pointers[kMask] = a.bias.raw();
  if (a.dropout > 0) {
    pointers[kSeed] = a.seed.raw();
    pointers[kOffset] = static_cast<int64_t*>(a.seed.raw()) + 1;
  }
  const Tensor workspace = run.temporary({graph.get_workspace_size() + 1}, Type::u8);
  fe::error_t status = graph.execute(handle(), pointers, workspace.raw());
  if (status.is_bad()) fail(status.get_message());
}

cudnnContext* Cudnn::handle() {
  if (handle_) return handle_.get();
  cudnnHandle_t made = nullptr;
  cudnnStatus_t status = cudnnCreate(&made);
  if (status == CUDNN_STATUS_SUCCESS) {
    handle_.reset(made, cudnnDestroy);
    status = cudnnSetStream(made, stream_);
  }
  if (status != CUDNN_STATUS_SUCCESS) fail(cudnnGetErrorString(status));
  return made;
}

Problem Cudnn::problem(const Convolution& c) {
  const bool exact_f32 = c.x.type() == Type::f32 && !numerics_.tf32;
  const char* type = is_narrow(c.x.type()) ? name_of(c.x.type()) : exact_f32 ? "fp32" : "tf32";
  const char* what = c.result == Result::y   ? "convolution"
                     : c.result == Result::x ? "data gradient"
                                             : "weight gradient";
  return {.key = cat(type, ' ', what, c.bias ? " + bias" : "", c.relu ? " + ReLU" : "",
                     c.mask ? " + mask" : "", c.sums ? " + sums" : "", ": ", c.shape.str()),
          .operands = {(c.result == Result::y ? c.x : c.y).raw(),
                       (c.result == Result::w ? c.x : c.w).raw(), c.output().raw(), c.bias.raw(),
                       nullptr, nullptr, c.mask.raw(), c.sums.raw(), c.squares.raw()},
          .out = c.output().as_stored({-1, c.result == Result::w ? 1 : c.channels()}),
          .bias = c.bias,
          .relu = c.relu,
          .largest = std::max({c.x.count(), c.w.count(), c.y.count()}),
          .candidates =
              [this, &c, exact_f32](bool fused, const std::shared_ptr<std::string>& refusals) {
                // It adds up its sums in any order.
                if (fused && c.sums && numerics_.deterministic) return Candidates{};
                return suggest(handle(), GraphMaker(c).make(fused), numerics_, exact_f32, refusals);
              },
          .named =
              [this, &c](const std::string& name) {
                return build_named(handle(), GraphMaker(c).make(false), name);
              }};
}

}  // namespace mini::cuda
