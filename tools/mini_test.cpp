#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/model/class_names.h"
#include "core/model/summary.h"
#include "tools/common/net_flags.h"

namespace mini {
namespace {

constexpr int64_t kCaffesBatches = 50;
constexpr size_t kWidestMatrix = 24;

// What the net and its dataset say themselves is honoured, and may be a slip.
void compare_inputs(const Net& net, const Recipe& trained) {
  for (const Node& node : net.nodes) {
    const auto* images = dynamic_cast<const ImageSource*>(node.source.get());
    const ImageRecipe* before = images != nullptr ? trained.input_for(node.spec.tops[0]) : nullptr;
    if (before == nullptr || before->blob != node.spec.tops[0] || net.phase != Phase::test)
      continue;
    const std::string now = images->recipe(before->blob).steps();
    if (now != before->steps())
      log_warning({Code::recipe_differs, cat("Layer ", node.spec.name,
                                             " does not prepare images as in training. Here: ", now,
                                             ". In training: ", before->steps())});
  }
}

std::string table_by_class(const Scorecard& scorecard, const Words& names) {
  size_t width = 5;
  for (const std::string& name : names) width = std::max(width, name.size());
  const auto columns = scorecard.by_class();
  std::string out = fmt::format("{:{}}", "class", width);
  for (const auto& column : columns) out += fmt::format("  {:>9}", column.first);
  for (size_t c = 0; c < names.size(); ++c) {
    out += fmt::format("\n{:{}}", names[c], width);
    for (const auto& [title, values] : columns)
      out +=
          std::isnan(values[c]) ? fmt::format("  {:>9}", "-") : fmt::format("  {:9.4f}", values[c]);
  }
  return out + '\n';
}

std::string json_of(const TestResult& result, const Words& names) {
  nlohmann::ordered_json json = nlohmann::ordered_json::object();
  for (size_t k = 0; k < result.means.size(); ++k)
    json[result.net->values[result.net->outputs[k]].name] = result.means[k].values;
  for (const Metric& number : result.numbers()) json[number.name] = number.value;
  if (!names.empty()) json.emplace("classes", names);
  for (const auto& [name, values] : result.scorecard.by_class())
    json.emplace("class_" + name, values);
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

int test(const Words& words) {
  CommandLine line(
      "mini_test",
      "Scores a trained net: logs the mean of each output and the metrics that fit its "
      "loss, and prints those of each class.",
      "  mini_test --model train_val.prototxt --weights net_iter_10000.caffemodel\n"
      "  mini_test --model train_val.prototxt --weights net_best.caffemodel "
      "--json scores.json\n");
  std::string prototxt;
  Words weights;
  std::optional<int64_t> iterations;
  std::string class_file;
  std::string matrix_file;
  std::string json_file;
  NetFlags flags;
  line.text("--model", prototxt, "FILE", "The net's prototxt, with data layers", true);
  line.comma_list("--weights", weights, "A,B", "Its weights files", true);
  line.integer("--iterations", iterations, 1, "Batches to read. Default: each record once");
  line.text("--classes", class_file, "FILE", "A name on each line. Default: those in the weights");
  line.text("--confusion", matrix_file, "FILE", "Write the confusion matrix as CSV");
  line.text("--json", json_file, "FILE", "Write the outputs and the metrics by name");
  flags.add_to(line, "TEST");
  flags.add_trace_to(line);
  if (!line.parse(words)) return 0;

  const std::unique_ptr<Trace> trace = flags.trace();
  const std::shared_ptr<const Recipe> trained = read_recipe(weights);
  const std::unique_ptr<Model> model = flags.model(prototxt, weights, {.trained = trained});
  const Net& net = model->net();
  model->loading().require_complete(
      "an untrained layer would make the score meaningless: give the weights that were trained "
      "with this net");
  require_no_inputs(net, "give a net with data layers, or feed this one with mini_run");
  const Scorecard empty(net);
  if ((empty.judge() == nullptr && !matrix_file.empty()) ||
      (empty.classes() == 0 && !class_file.empty()))
    usage_error("the net has no Accuracy or SoftmaxWithLoss layer to take classes from",
                "remove --classes and --confusion");
  for (const std::string& file : {matrix_file, json_file}) {
    if (!file.empty()) require_writable(file);
  }
  const Recipe outputs = recipe_of_outputs(model->prototxt(), flags.state(), *trained);
  for (const Report& warning : match_classes(net, outputs.classes)) log_warning(warning);
  compare_inputs(net, *trained);
  const Words names =
      empty.classes() > 0 ? class_names(outputs, empty.classes(), class_file) : Words();
  empty.ask(model->request);

  const TestSize size = iterations ? TestSize{*iterations}
                                   : TestSize::whole_set(net).value_or(TestSize{kCaffesBatches});
  BatchRunner& runner = model->start();
  if (size.records) runner.inputs().end_at(*size.records);
  if (trace) trace->watch(runner);
  log_info("Running on " + model->device_state().describe());
  log_info(headline(net, runner.plan()));
  log_info(cat("Reading ", size.records ? counted(*size.records, "record") + " in " : "",
               size.batches, size.batches == 1 ? " batch" : " batches"));
  for (const std::string& text : size.shortfalls(net)) log_info(text);
  runner.rehearse();

  const TestResult result = *run_test(runner, net, 0, size, [](const Scorecard&) { return true; });
  for (const std::string& text : output_lines(net, result.means)) log_info(text);
  for (const Metric& metric : result.scorecard.metrics())
    log_info(cat(metric.name, " = ", metric.value));
  require_written(stderr, "standard error");  // the means are results too
  if (!json_file.empty()) write_file(json_file, json_of(result, names));

  const Confusion& confusion = result.scorecard.confusion();
  if (empty.judge() != nullptr) {
    fmt::print("{}\n", confusion.by_class(names));
    if (names.size() <= kWidestMatrix) fmt::print("{}\n", confusion.matrix(names));
  }
  if (!names.empty()) fmt::print("{}", table_by_class(result.scorecard, names));
  if (!matrix_file.empty()) write_file(matrix_file, confusion.csv(names));
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_test", test);

}  // namespace
}  // namespace mini
