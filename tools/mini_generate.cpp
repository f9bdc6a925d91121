#include <fmt/format.h>

#include <chrono>
#include <filesystem>

#include "core/base/encoding.h"
#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/formats/tokenizer.h"
#include "tools/common/net_flags.h"
#include "tools/predict/continuation.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

// That of the net's dataset, or else the one beside the weights or the net.
std::string find_tokenizer(const Options& net, const Words& weights) {
  std::vector<fs::path> neighbours;
  for (const Options& layer : net.children("layer")) {
    if (layer.has("token_data_param"))
      neighbours.emplace_back(
          resolve_path(layer.child("token_data_param").text("source"), net.where().file));
  }
  neighbours.insert(neighbours.end(), weights.rbegin(), weights.rend());
  neighbours.emplace_back(net.where().file);
  for (fs::path& path : neighbours) {
    if (std::error_code ignored; fs::exists(path.replace_filename("tokenizer.json"), ignored))
      return path;
  }
  usage_error("there is no tokenizer.json beside the dataset, the weights or the net",
              "name the one that the net was trained with as --tokenizer");
}

std::vector<float> ids_of(Tokenizer& tokenizer, const std::string& prompt) {
  if (prompt.empty() || !is_utf8(prompt))
    usage_error("the prompt is empty, or is not UTF-8", "give at least one character");
  std::vector<Token> tokens;
  tokenizer.encode(prompt, true, tokens);
  std::vector<float> ids;
  for (const Token& token : tokens) ids.push_back(static_cast<float>(token.id));
  return ids;
}

int generate(const Words& words) {
  CommandLine line(
      "mini_generate", "Continues a text with a language model.",
      "  mini_generate --model deploy.prototxt --weights model.safetensors --prompt 'Once upon'\n");
  std::string prototxt;
  std::string prompt;
  std::string tokenizer_file;
  std::optional<int64_t> count;
  std::optional<double> temperature;
  std::optional<double> top_p;
  Continuation::Request request;
  NetFlags flags;
  line.text("--model", prototxt, "FILE", "The net, for training or deployed", true);
  line.comma_list("--weights", request.weights, "A,B", "Its weights files", true);
  line.text("--prompt", prompt, "TEXT", "The start of the text", true);
  line.text("--tokenizer", tokenizer_file, "FILE",
            "Default: the tokenizer.json beside the dataset, the weights or the net");
  line.integer("--tokens", count, 1, "The most to add. Default: 100");
  line.real("--temperature", temperature, 0, 100,
            "Divides the scores; 0 takes the likeliest token. Default: 1");
  line.real("--top-p", top_p, 0, 1,
            "Draw from the likeliest tokens that add up to this. Default: 1");
  line.integer("--context", request.context, 2,
               "The most tokens that the net sees. Default: what it was built for");
  flags.add_to(line, "");
  if (!line.parse(words)) return 0;

  request.settings = flags.settings();
  request.settings.seed = request.settings.seed_or_default();
  request.net = flags.net(prototxt);
  request.state = flags.state();
  Tokenizer tokenizer = Tokenizer::read(
      tokenizer_file.empty() ? find_tokenizer(request.net, request.weights) : tokenizer_file);
  std::vector<float> fresh = ids_of(tokenizer, prompt);
  const int64_t most = std::min<int64_t>(count.value_or(100), INT32_MAX);
  request.length = std::ssize(fresh) + most;
  Continuation continuation(request);

  const Random random = Random{*request.settings.seed}.fork("tokens");
  const auto start = std::chrono::steady_clock::now();
  int64_t made = 0;
  for (std::string text = prompt; made < most; text.clear()) {
    std::vector<float> scores = continuation.scores_after(fresh);
    scores.resize(std::min(std::ssize(scores), tokenizer.size()));
    const int64_t id =
        draw_token(scores, temperature.value_or(1), top_p.value_or(1), random.uniform(made++));
    fmt::print("{}{}", text, tokenizer.is_special(id) ? "" : tokenizer.text_of(id));
    require_written(stdout, "standard output");
    if (tokenizer.is_special(id)) break;
    fresh = {static_cast<float>(id)};
  }
  fmt::print("\n");
  require_written(stdout, "standard output");
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log_info(fmt::format("{} in {:.2f} s, with seed {}", counted(made, "token"), took.count(),
                       *request.settings.seed));
  return 0;
}

[[maybe_unused]] const bool kRegistered = register_tool("mini_generate", generate);

}  // namespace
}  // namespace mini
