// LSTM and RNN, unrolled over time: ONNX's own operators cannot start a new sequence at any step,
// as `cont` does.
#include "core/export/onnx/step.h"

namespace mini::onnx {
namespace {

Name product(const Step& s, const std::vector<Name>& x_w_and_addend) {
  return s.op("Gemm", x_w_and_addend, {{"transB", 1}});
}

// [time, stream, ...] through the weights k and the bias after them, as [time, stream, outputs].
Name product_at_each_step(const Step& s, const Name& x, int k) {
  const Shape& w = s.weights[k].shape;
  const Name rows = product(s, {s.reshape(x, {-1, w[1]}), s.weight(k), s.weight(k + 1)});
  return s.reshape(rows, {s.in()[0], -1, w[0]});
}

// The hidden value and an LSTM's memory, as [stream, width]: the last bottoms, or zeros.
Tops first_states(const Step& s, int count, bool exposed) {
  const int64_t width = s.out()[2];
  Tops states;
  if (exposed) {
    for (auto given = s.bottoms.end() - count; given != s.bottoms.end(); ++given)
      states.push_back(s.reshape(*given, {-1, width}));
  } else {
    const Name shape = s.op("Concat", {s.size(0, 1), s.integers({width})}, {{"axis", 0}});
    states.assign(count, s.op("Expand", {s.scalar(0), shape}));
  }
  return states;
}

// The gates come in the order input, forget, output, candidate.
Tops lstm_step(const Step& s, const Name& sums, const Name& memory) {
  const Tops z = s.graph.node("Split", {sums}, {{"axis", 1}}, 4);
  const auto gated = [&](int gate, const Name& x) {
    return s.op("Mul", {s.op("Sigmoid", {z[gate]}), x});
  };
  const Name next = s.op("Add", {gated(1, memory), gated(0, s.op("Tanh", {z[3]}))});
  return {gated(2, s.op("Tanh", {next})), next};
}

Tops recurrent(const Step& s) {
  const bool is_lstm = s.node.spec.type == "LSTM";
  const bool exposed = s.node.tops.size() > 1;
  Tops states = first_states(s, is_lstm ? 2 : 1, exposed);
  const bool has_static = s.bottoms.size() > 2 + (exposed ? states.size() : 0);
  Name sums = product_at_each_step(s, s.bottoms[0], 0);
  if (has_static)
    sums = s.op("Add", {sums, product(s, {s.op("Flatten", {s.bottoms[2]}), s.weight(2)})});
  const int recurrent_blob = has_static ? 3 : 2;
  const Name weights = s.weight(recurrent_blob);
  const Name conts = s.op("Unsqueeze", {s.bottoms[1], s.integers({2})});
  const Name time_axis = s.integers({0});

  std::vector<Name> hidden;
  for (int64_t t = 0; t < s.in()[0]; ++t) {
    const Name now = s.graph.constant({}, {t});
    const Name cont = s.op("Gather", {conts, now});
    for (Name& state : states) state = s.op("Mul", {state, cont});
    const Name z = product(s, {states[0], weights, s.op("Gather", {sums, now})});
    states = is_lstm ? lstm_step(s, z, states[1]) : Tops{s.op("Tanh", {z})};
    hidden.push_back(s.op("Unsqueeze", {states[0], time_axis}));
  }
  Tops tops = {s.op("Concat", hidden, {{"axis", 0}})};
  if (!is_lstm) tops[0] = s.op("Tanh", {product_at_each_step(s, tops[0], recurrent_blob + 1)});
  if (!exposed) return tops;
  for (const Name& state : states) tops.push_back(s.op("Unsqueeze", {state, time_axis}));
  return tops;
}

}  // namespace

Forms recurrent_forms() { return {{"LSTM", recurrent}, {"RNN", recurrent}}; }

}  // namespace mini::onnx
