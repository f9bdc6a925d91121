#include <fmt/format.h>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/image_source.h"
#include "core/model/class_names.h"
#include "core/model/confusion.h"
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

int test(const Words& words) {
  CommandLine line("mini_test",
                   "Scores a trained net: logs the mean of each output, and prints a classifier's "
                   "accuracy by class.",
                   "  mini_test --model train_val.prototxt --weights net_iter_10000.caffemodel\n"
                   "  mini_test --model train_val.prototxt --weights net_best.caffemodel "
                   "--confusion matrix.csv\n");
  std::string prototxt;
  Words weights;
  std::optional<int64_t> iterations;
  std::string class_file;
  std::string matrix_file;
  NetFlags flags;
  line.text("--model", prototxt, "FILE", "The net's prototxt, with data layers", true);
  line.comma_list("--weights", weights, "A,B", "Its .caffemodel files", true);
  line.integer("--iterations", iterations, 1, "Batches to read. Default: each record once");
  line.text("--classes", class_file, "FILE", "A name on each line. Default: those in the weights");
  line.text("--confusion", matrix_file, "FILE", "Write the confusion matrix as CSV");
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
  const Node* judge = find_judge(net);
  if (judge == nullptr && !(class_file + matrix_file).empty())
    usage_error("the net has no Accuracy or SoftmaxWithLoss layer to take classes from",
                "remove --classes and --confusion");
  if (!matrix_file.empty()) require_writable(matrix_file);
  const Recipe outputs = recipe_of_outputs(model->prototxt(), flags.state(), *trained);
  for (const Report& warning : match_classes(net, outputs.classes)) log_warning(warning);
  compare_inputs(net, *trained);
  Words names;
  if (judge != nullptr) {
    names = class_names(outputs, judge->bottoms[0].seen[1], class_file);
    model->request.kept_values = {judge->bottoms[0].id, judge->bottoms[1].id};
  }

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

  Confusion confusion;
  const auto count_classes = [&] {
    if (judge != nullptr)
      confusion.add(runner.net().nodes[judge->number], runner.value(judge->bottoms[0].id),
                    runner.value(judge->bottoms[1].id));
    return true;
  };
  for (const std::string& text :
       output_lines(net, *mean_outputs(runner, net, 0, size, count_classes)))
    log_info(text);
  require_written(stderr, "standard error");  // the means are results too
  if (judge == nullptr) return 0;
  fmt::print("{}", confusion.by_class(names));
  if (names.size() <= kWidestMatrix) fmt::print("\n{}", confusion.matrix(names));
  if (!matrix_file.empty()) write_file(matrix_file, confusion.csv(names));
  return 0;
}

}  // namespace
}  // namespace mini

int main(int argc, char** argv) { return mini::run_tool(argc, argv, mini::test); }
