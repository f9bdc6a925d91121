// One machine cannot be all of these, so the checks are given readings.
#include "core/device/machine.h"

#include "core/config/prototxt.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"

namespace mini {
namespace {

using Machine = InFolder;
using LargeOnGpu = OnGpu;

Versions reading(Version driver, Version cudnn) {
  return {driver, {{"CUDA", {13, 0}, {13, 0}}, {"cuDNN", {9, 19}, cudnn}}};
}

TEST_F(Machine, NoDriver) {
  EXPECT_EQ(
      error_text([] {
        judge(reading({}, {9, 19}));
      }),
      "error[no-device]: this machine has no NVIDIA driver\n"
      "  help     install one, give a container the GPU with --gpus all, or pass --device cpu\n");
}

TEST_F(Machine, AnOldDriver) {
  EXPECT_EQ(error_text([] {
              judge(reading({12, 4}, {9, 19}));
            }),
            "error[version-mismatch]: the driver runs CUDA up to 12.4, and minitrain was built "
            "with CUDA 13.0\n"
            "  help     update the driver, or build with CUDA 12\n");
}

TEST_F(Machine, AnotherMajorVersionIsAnErrorAndAnOlderMinorAWarning) {
  EXPECT_EQ(error_text([] {
              judge(reading({13, 0}, {8, 9}));
            }),
            "error[version-mismatch]: cuDNN 8.9 is loaded, and minitrain was built with 9.19\n"
            "  help     put the folder of cuDNN 9 first in LD_LIBRARY_PATH, or build again\n");
  EXPECT_EQ(messages(judge(reading({13, 0}, {9, 14}))),
            std::vector<std::string>{"cuDNN 9.14 is loaded, and minitrain was built with 9.19"});
  EXPECT_TRUE(judge(reading({14, 0}, {9, 20})).empty());
}

TEST_F(Machine, AnotherArchitecture) {
  EXPECT_EQ(
      arch_mismatch("", "750,800", "NVIDIA H100", 90).text(),
      "error[arch-mismatch]: minitrain was built for sm_75, sm_80, and the NVIDIA H100 is sm_90\n"
      "  help     build it again with -DCMAKE_CUDA_ARCHITECTURES=90\n");
}

TEST_F(Machine, APointerIntoAnotherCard) {
  EXPECT_EQ(foreign_place({.gpu = 1}, 0), "the memory of GPU 1");
  EXPECT_EQ(foreign_place({.pageable = true}, 0), "host memory");
  EXPECT_EQ(foreign_place({.gpu = 1}, 1), "");
  EXPECT_EQ(foreign_place({}, 1), "");  // pinned or managed
}

TEST_F(Machine, AHiddenCardIsAnErrorOnlyWhenOneIsDemanded) {
  EXPECT_EQ(shell("CUDA_VISIBLE_DEVICES= mini_check").status, 0);
  const Outcome demanded = shell("CUDA_VISIBLE_DEVICES= mini_check --device gpu");
  EXPECT_EQ(demanded.status, 4);
  EXPECT_TRUE(demanded.error().starts_with("error[no-device]")) << demanded.err;
}

TEST_F(Machine, AnOlderCpu) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "qemu-user cannot run AddressSanitizer";
#endif
  if (std::string_view(MINI_CPU_ARCH) != "x86-64-v3" || shell("which qemu-x86_64").status != 0)
    GTEST_SKIP() << "needs qemu-user and a build for x86-64-v3";
  const Outcome outcome = shell("qemu-x86_64 -cpu Nehalem " + installed("bin/mini_check"));
  EXPECT_EQ(outcome.status, 4);
  EXPECT_EQ(outcome.error(),
            "error[cpu-unsupported]: minitrain was built for x86-64-v3, and this CPU lacks avx\n"
            "  help     build it again with -DMINI_CPU_ARCH=native on this machine, or with "
            "-DMINI_CPU_ARCH=x86-64 for any\n");

  // One with AVX2 and no AVX-512 trains as this one does.
  write_job("max_iter: 3");
  const std::string training =
      installed("bin/mini_train") + " --solver solver.prototxt --device cpu --deterministic";
  ASSERT_EQ(shell(training).status, 0);
  const Array here = weights_in("run_iter_3.caffemodel");
  ASSERT_EQ(shell("rm run_*; qemu-x86_64 -cpu Haswell " + training).status, 0);
  EXPECT_LT(relative_difference(weights_in("run_iter_3.caffemodel"), here), 1e-5);
}

// 2^31 + 2^24 elements go through a filler, a ReLU and two poolings. Each image's mean shows that
// its elements were written, and that the last images are not the first ones again.
TEST_F(LargeOnGpu, ABlobBeyond32BitsIsComputedWhole) {
  const Settings settings{.device = DeviceChoice::gpu, .deterministic = true};
  if (DeviceState(settings).device().free_bytes() < int64_t{24} << 30)
    GTEST_SKIP() << "needs 24 GiB";
  Model model(parse_prototxt(Prototxt::net,
                             "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { "
                             "shape { dim: [129, 1, 4096, 4096] } "
                             "data_filler { type: 'uniform' min: -1 max: 1 } } }"
                             "layer { name: 'relu' type: 'ReLU' bottom: 'x' top: 'x' }"
                             "layer { name: 'same' type: 'Pooling' bottom: 'x' top: 'same' "
                             "pooling_param { pool: AVE kernel_size: 1 } }"
                             "layer { name: 'mean' type: 'Pooling' bottom: 'same' top: 'mean' "
                             "pooling_param { pool: AVE kernel_size: 256 stride: 256 } }",
                             ""),
              {}, {}, settings);
  model.start();
  const std::vector<float> means = model.evaluate({}).at("mean").values;
  ASSERT_EQ(means.size(), 129 * 256);
  for (const float mean : means) ASSERT_NEAR(mean, 0.25, 0.008);  // six standard errors
  double last = 0;
  const Random draws = model.net().nodes[0].random.fork(0).fork(0);
  for (int64_t i = 0; i < 65536; ++i)
    last += rectify(2 * draws.uniform((int64_t{129} << 24) - 1 - i / 256 * 4096 - i % 256) - 1);
  EXPECT_NEAR(means.back(), last / 65536, 1e-5);
}

TEST_F(LargeOnGpu, AConvolutionBeyond32BitsIsRefused) {
  const Settings settings{.device = DeviceChoice::gpu, .deterministic = true};
  if (DeviceState(settings).device().free_bytes() < int64_t{24} << 30)
    GTEST_SKIP() << "needs 24 GiB";
  Model model(parse_prototxt(Prototxt::net,
                             "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { "
                             "shape { dim: [1, 1, 2147483656] } data_filler { value: 2 } } }"
                             "layer { name: 'wide' type: 'Convolution' bottom: 'x' top: 'y' "
                             "convolution_param { num_output: 1 kernel_size: 1 "
                             "stride: 16777216 weight_filler { value: 3 } } }",
                             "net.prototxt"),
              {}, {}, settings);
  model.start();
  EXPECT_EQ(error_text([&] { model.evaluate({}); }),
            "error[size-overflow]: a tensor of 2147483656 elements is more than the 2^31 - 1 that "
            "cuDNN and cuBLAS are safe with\n"
            "  layer    wide (Convolution), net.prototxt:1\n"
            "  when     test iteration 0\n"
            "  because  it is part of this tf32 convolution + bias: batch 1, 1x1x2147483656 to "
            "1x1x129, kernel 1x1, stride 1x16777216, pad 0x0, dilation 1x1, 1 group\n"
            "  help     divide batch_size by 2 or more and raise iter_size to match, or cut the "
            "input into tiles\n");
}

}  // namespace
}  // namespace mini
