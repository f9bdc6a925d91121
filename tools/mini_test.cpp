#include "core/base/log.h"
#include "core/base/text.h"
#include "core/train/summary.h"
#include "tools/common/net_flags.h"

namespace mini {
namespace {

int test(const Words& words) {
  CommandLine line("mini_test",
                   "Scores a trained net: logs the mean of each output over some batches.",
                   "  mini_test --model train_val.prototxt --weights net_iter_10000.caffemodel "
                   "--iterations 100\n");
  std::string prototxt;
  Words weights;
  std::optional<int64_t> iterations;
  NetFlags flags;
  line.text("--model", prototxt, "FILE", "The net's prototxt, with data layers", true);
  line.comma_list("--weights", weights, "A,B", "Its .caffemodel files", true);
  line.integer("--iterations", iterations, 1, "Batches to read. Default: 50");
  flags.add_to(line, "TEST");
  flags.add_trace_to(line);
  if (!line.parse(words)) return 0;

  const int64_t batches = iterations.value_or(50);
  const std::unique_ptr<Trace> trace = flags.trace();
  const std::unique_ptr<Model> model = flags.model(prototxt, weights);
  const Net& net = model->net();
  model->loading().require_complete(
      "an untrained layer would make the score meaningless: give the weights that were trained "
      "with this net");
  require_no_inputs(net, "give a net with data layers, or feed this one with mini_run");
  model->request.summed_batches = batches;
  Runner& runner = model->start();
  if (trace) trace->watch(runner);
  log_info("Running on " + model->session().describe());
  log_info(headline(net, runner.plan()));
  for (const Node& node : net.nodes) {
    if (node.source)
      log_info(cat("Reading ", batches * node.batch_size, " records of ", node.source->name(),
                   ", which has ", node.source->size()));
  }
  runner.rehearse();
  for (const std::string& text : output_lines(net, mean_outputs(runner, batches))) log_info(text);
  return 0;
}

}  // namespace
}  // namespace mini

int main(int argc, char** argv) { return mini::run_tool(argc, argv, mini::test); }
