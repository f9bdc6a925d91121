#include "core/formats/safetensors.h"

#include <gmock/gmock.h>
#include <mini.h>

#include "core/base/files.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(NamedWeights);

void write_tensors(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  write_file("w.safetensors",
             std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
}

void write_arrays(const Arrays& arrays) {
  std::vector<TensorToStore> tensors;
  for (const auto& entry : arrays)
    tensors.push_back({entry.first, entry.second.shape, [&] { return entry.second; }});
  write_file("w.safetensors", safetensors_bytes(tensors, {}));
}

Network net_of(const std::string& layer, const Settings& settings) {
  return Network(
      Options::parse_net(
          "input: 'x' input_shape { dim: [1, 2] } layer { name: 'a.b' bottom: 'x' top: 'y' " +
          layer + " }"),
      {"w.safetensors"}, settings);
}

TEST_P(NamedWeights, HalvesAreWidenedAndDamageIsRefused) {
  const std::string layer = "type: 'Scale' scale_param { bias_term: true }";
  const std::string header =
      R"({"a.b.weight": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]},)"
      R"( "a.b.bias": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [4, 8]}})";
  const std::string data("\x00\x3c\x00\xc1\x40\x40\x00\x3f", 8);
  write_tensors(header, data);
  const Network net = net_of(layer, settings());
  EXPECT_EQ(net.read("a.b.weight"), (Array{{2}, {1, -2.5}}));
  EXPECT_EQ(net.read("a.b.bias"), (Array{{2}, {3, 0.5}}));

  const auto message = [&](const std::string& from, const std::string& to) {
    std::string changed = header;
    write_tensors(changed.replace(changed.find(from), from.size(), to), data);
    return error_from([&] { net_of(layer, settings()); }).message;
  };
  EXPECT_EQ(message("[4, 8]", "[6, 10]"),
            "w.safetensors is cut short: it ends before the tensor a.b.bias does");
  EXPECT_EQ(message("[2]", "[3]"), "the shape of the tensor a.b.weight does not fit its bytes");
  EXPECT_EQ(message("\"F16", "\"I16"), "the tensor a.b.weight holds I16");
  EXPECT_EQ(message("shape", "size"),
            "the header of w.safetensors is not that of a safetensors file");
  EXPECT_EQ(message("[1, 2]", "[2, 1]"),
            "parameter 1 has the shape [2], and w.safetensors holds [2, 1]");
  EXPECT_EQ(message("a.b.bias", "other"), "w.safetensors has the layer, and no a.b.bias");
}

TEST_P(NamedWeights, APublishersBatchNormLoadsOnlyWhole) {
  write_arrays({{"a.b.running_mean", {{2}, {1, 2}}},
                {"a.b.running_var", {{2}, {4, 16}}},
                {"a.b.weight", {{2}, {2, 4}}},
                {"a.b.bias", {{2}, {1, 0}}},
                {"a.b.num_batches_tracked", {{}, {9}}}});
  EXPECT_THAT(net_of("type: 'BatchNorm' batch_norm_param { scale_bias: true }", settings())
                  .forward({{"x", {{1, 2}, {5, 5}}}})
                  .at("y")
                  .values,
              testing::Pointwise(testing::FloatNear(1e-4), {5, 3}));
  EXPECT_EQ(error_from([] { net_of("type: 'BatchNorm'", settings()); }).message,
            "w.safetensors holds a.b.weight, and the layer has no such parameter");
}

TEST_P(NamedWeights, SnapshotsResumeExactlyAndAreTidiedLikeCaffes) {
  const std::string solver =
      "type: 'Adam' ema_decay: 0.5 max_iter: 6 snapshot: 2 keep_snapshots: 2 test_iter: 1 "
      "test_interval: 3 keep_best: 'loss' ";
  write_job(solver, kBatchNorm);
  train(settings());
  const Array in_caffes = weights_in("run_iter_6.caffemodel");
  write_job(solver + "snapshot_format: SAFETENSORS", kBatchNorm);
  train(settings());
  EXPECT_EQ(shell("ls run_iter* run_best.*").out,
            "run_best.safetensors\nrun_iter_4.safetensors\nrun_iter_4.solverstate\nrun_iter_6."
            "safetensors\nrun_iter_6.solverstate\n");
  EXPECT_EQ(weights_in("run_iter_6.safetensors"), in_caffes);
  EXPECT_EQ(read_recipe({"run_best.safetensors"})->inputs.size(), 1);

  const std::string unbroken = read_file("run_iter_6.solverstate", "state");
  std::string damaged = unbroken;
  damaged.back() ^= 1;
  write_file("run_iter_6.solverstate", damaged);
  EXPECT_EQ(error_from([] { train(settings(), "run_iter_6.solverstate"); }).message,
            "run_iter_6.solverstate is damaged: its checksum does not match");
  train(settings(), "auto");
  EXPECT_EQ(read_file("run_iter_6.solverstate", "state"), unbroken);
}

}  // namespace
}  // namespace mini
