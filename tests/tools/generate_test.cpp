#include <gmock/gmock.h>
#include <mini.h>

#include "core/base/files.h"
#include "core/config/prototxt.h"
#include "tests/support/datasets.h"
#include "tests/support/nets.h"
#include "tests/support/support.h"
#include "tools/convert/converters.h"
#include "tools/predict/continuation.h"

namespace mini {
namespace {

MINI_ON_EACH_DEVICE(LanguageModel);

// With a table of positions, and rotary ones too.
std::string body(const std::string& attention = "causal: true") {
  const std::string filler = " weight_filler { type: 'gaussian' std: 0.3 } ";
  return cat(
      "layer { name: 'words' type: 'Embed' bottom: 'ids' top: 'w' embed_param { input_dim: 128 "
      "num_output: 16",
      filler, "} }\n",
      "layer { name: 'places' type: 'Embed' bottom: 'ids' top: 'p' embed_param { input_dim: 12 "
      "num_output: 16 positions: true",
      filler, "} }\n", "layer { name: 'sum' type: 'Eltwise' bottom: 'w' bottom: 'p' top: 'x' }\n",
      "layer { name: 'attend' type: 'Attention' bottom: 'x' top: 'a' attention_param { heads: 2 "
      "kv_heads: 1 rotary_base: 10 dropout_ratio: 0.1 ",
      attention, " } }\n",
      "layer { name: 'join' type: 'Concat' bottom: 'x' bottom: 'a' top: 'j' concat_param { axis: 2 "
      "} }\n",
      "layer { name: 'norm' type: 'LayerNorm' bottom: 'j' top: 'n' }\n",
      "layer { name: 'head' type: 'InnerProduct' bottom: 'n' top: 'logits' inner_product_param { "
      "num_output: 128 axis: 2",
      filler, "} }\n");
}

void write_text_job(const std::string& text, const std::string& solver,
                    const std::string& more = "") {
  write_file("book.txt", text);
  tokenize_texts({.files = {"book.txt"}, .folder = "text", .test_share = 0, .tokenizer = "bytes"});
  write_file("net.prototxt",
             cat("layer { name: 'in' type: 'TokenData' top: 'ids' top: 'next' token_data_param { "
                 "source: 'text/train.tokens' batch_size: 2 window: 8 ",
                 more, " } }\n", body(),
                 "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'logits' bottom: 'next' "
                 "top: 'loss' softmax_param { axis: 2 } }"));
  write_solver("type: 'Adam' momentum: 0.9 base_lr: 0.02 " + solver);
}

std::string repeated(const std::string& part, int times) {
  return join(std::vector(times, part), "");
}

TEST_P(LanguageModel, ABadTokenIsNamedWithItsPlaceInTheText) {
  write_text_job(repeated("abcdefgh", 2 * 640 + 1) + "abc\xc3\xa9" + repeated("a", 20),
                 "max_iter: 700", "shuffle: false");
  EXPECT_EQ(error_text([] { train(settings()); }),
            "error[index-out-of-range]: index 195 is outside [0, 128)\n"
            "  layer    words (Embed), net.prototxt:2\n"
            "  blob     ids[1, 3], train iteration 640\n"
            "  record   \"book.txt, byte 10251\" in text/train.tokens\n"
            "  because  layer words has input_dim: 128 (net.prototxt:2)\n"
            "  help     indices count from 0: set input_dim to at least 196\n"
            "  state    no update used this batch; saved run_iter_640.solverstate\n");
}

TEST_P(LanguageModel, LearnsATextResumesExactlyAndGoesOnBeyondItsContext) {
  write_text_job(repeated("the quick fox. ", 30), "max_iter: 300 snapshot: 130");
  train(settings());
  const std::string unbroken = take_snapshot("run_iter_300");
  train(settings(true), "run_iter_130.solverstate");
  const Outcome outcome = shell(
      "mini_generate --model net.prototxt --weights run_iter_300.caffemodel --prompt 'the q' "
      "--tokens 40 --temperature 0 " +
      flags());
  EXPECT_EQ(outcome.out, repeated("the quick fox. ", 3) + '\n') << outcome.err;
  EXPECT_EQ(take_snapshot("run_iter_300"), unbroken);
}

TEST_P(LanguageModel, TheCacheGivesTheScoresOfTheWholeSequence) {
  const std::string input = "input: 'ids' input_shape { dim: [1, 12] }\n";
  const Options net = Options::parse_net(input + body());
  Network whole(net, {}, settings());
  whole.save("w.safetensors");
  const std::vector<float> ids = {5, 99, 3, 3, 70, 1, 0, 127, 8, 64, 2, 9};
  const std::vector<float> all = whole.forward({{"ids", {{1, 12}, ids}}}).at("logits").values;
  for (const bool debug : {false, true}) {
    Continuation cached({net, {}, {"w.safetensors"}, settings(debug), 12});
    int64_t done = 0;
    for (const int64_t count : {3, 1, 1, 6, 1}) {
      const std::vector<float> scores =
          cached.scores_after({ids.begin() + done, ids.begin() + done + count});
      done += count;
      EXPECT_THAT(scores, testing::Pointwise(testing::FloatNear(1e-4),
                                             std::vector(all.begin() + 128 * (done - 1),
                                                         all.begin() + 128 * done)));
    }
  }

  const auto refusal = [&](const std::string& text) {
    return error_from([&] {
             Continuation(
                 {Options::parse_net(input + text), {}, {"w.safetensors"}, settings(), 12});
           })
        .message;
  };
  EXPECT_EQ(refusal(body("")),
            "a text can be continued only through causal attention with no mask");
  EXPECT_EQ(refusal(body() + "layer { name: 'mix' type: 'MVN' bottom: 'logits' top: 'y' mvn_param "
                             "{ across_channels: true } }"),
            "the net gives other scores for two tokens in turn than for both at once");
}

TEST(Sampling, FollowsTemperatureAndTopP) {
  const auto shares = [](double temperature, double top_p) {
    const std::vector<float> scores = {std::log(0.1F), std::log(0.6F), std::log(0.3F)};
    std::vector<float> counts(3);
    for (int i = 0; i < 1000; ++i)
      counts[draw_token(scores, temperature, top_p, static_cast<float>(i) / 1000)] += 0.001F;
    return counts;
  };
  const auto near = [](const std::vector<float>& values) {
    return testing::Pointwise(testing::FloatNear(0.002), values);
  };
  EXPECT_THAT(shares(1, 1), near({0.1, 0.6, 0.3}));
  EXPECT_THAT(shares(0.5, 1), near({0.01 / 0.46, 0.36 / 0.46, 0.09 / 0.46}));
  EXPECT_THAT(shares(1, 0.7), near({0, 2.0 / 3, 1.0 / 3}));
  EXPECT_THAT(shares(0, 1), near({0, 1, 0}));
  EXPECT_THAT(shares(1, 0), near({0, 1, 0}));
}

}  // namespace
}  // namespace mini
