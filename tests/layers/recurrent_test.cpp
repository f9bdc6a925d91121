// The state that LSTM and RNN carry from batch to batch.
#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "core/train/run_training.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(Recurrent);

std::string recurrent(const char* type) {
  return cat("type: '", type,
             "' recurrent_param { num_output: 2 weight_filler { type: 'uniform' min: -1 } }");
}

// One stream, fed `steps` numbers at a time.
class Stream {
 public:
  Stream(const char* type, int64_t steps, const Settings& settings)
      : model_(
            parse_prototxt(Prototxt::net, net_around(recurrent(type), {{steps, 1, 1}, {steps, 1}}),
                           "net.prototxt"),
            {{Phase::test}}, {}, settings) {
    model_.start();
  }

  // The top at the last step.
  Array feed(const std::vector<float>& x, const std::vector<float>& cont) {
    model_.runner().seek(0);  // clears a fault
    const std::vector<float> y =
        model_.evaluate({{"x0", {{std::ssize(x), 1, 1}, x}}, {"x1", {{std::ssize(x), 1}, cont}}})
            .at("y0")
            .values;
    return {{2}, {y.end() - 2, y.end()}};
  }

 private:
  Model model_;
};

TEST_P(Recurrent, GoOnWhereTheLastBatchStoppedUnlessContIsZero) {
  for (const char* type : {"LSTM", "RNN"}) {
    const Array whole = Stream(type, 4, settings()).feed({1, -2, 3, 1}, {0, 1, 1, 1});
    Stream halves(type, 2, settings(true));
    const Array first = halves.feed({1, -2}, {0, 1});
    EXPECT_LT(relative_difference(halves.feed({3, 1}, {1, 1}), whole), 1e-6) << type;
    EXPECT_GT(relative_difference(halves.feed({3, 1}, {0, 1}), whole), 1e-4) << type;
    EXPECT_EQ(halves.feed({1, -2}, {0, 1}), first) << type;
  }
}

TEST_P(Recurrent, KeepNothingOfABatchWithAFault) {
  for (const bool debug : {false, true}) {
    Stream clean("LSTM", 2, settings(debug));
    Stream hurt("LSTM", 2, settings(debug));
    clean.feed({1, -2}, {0, 1});
    hurt.feed({1, -2}, {0, 1});
    EXPECT_EQ(error_from([&] { hurt.feed({5, NAN}, {1, 1}); }).code, Code::non_finite);
    const Error error = error_from([&] { hurt.feed({5, 5}, {1, 2}); });
    EXPECT_EQ(error.message, "2 is outside [0, 1]");
    EXPECT_EQ(error.help, "the second bottom is 0 where a sequence starts, and 1 where it goes on");
    EXPECT_EQ(hurt.feed({3, 1}, {1, 1}), clean.feed({3, 1}, {1, 1}));
  }
}

// With a rate of 0, the train net's hidden state depends only on how many batches it has seen.
Array state_after(const std::string& solver_lines, const Settings& settings) {
  write_file("net.prototxt",
             "layer { name: 'in' type: 'DummyData' top: 'x' top: 'cont' dummy_data_param { "
             "shape { dim: [1, 1, 1] } shape { dim: [1, 1] } data_filler { value: 1 } } }"
             "layer { name: 'it' bottom: 'x' bottom: 'cont' top: 'y' loss_weight: 1 " +
                 recurrent("LSTM") + " }");
  write_solver("base_lr: 0 " + solver_lines);
  Solver solver({.solver = "solver.prototxt", .settings = settings});
  run_training(solver);
  return solver.device_state().read(std::string("net0/carried/1/0"), {{1, 2}});
}

TEST_P(Recurrent, CarryThroughEachPassOfAnIterationAndNotThroughTests) {
  const Array four = state_after("max_iter: 4", settings());
  EXPECT_NE(state_after("max_iter: 3", settings()), four);
  EXPECT_EQ(state_after("max_iter: 2 iter_size: 2", settings()), four);
  EXPECT_EQ(state_after("max_iter: 4 test_iter: 3 test_interval: 2", settings(true)), four);
}

}  // namespace
}  // namespace mini
