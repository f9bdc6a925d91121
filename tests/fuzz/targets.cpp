// The libFuzzer targets; MINI_FUZZ_TARGET names the one to run. An input may be refused with an
// Error. A crash, a sanitizer's report, any other exception and a failed MINI_CHECK are findings.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <iostream>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/config/prototxt.h"
#include "core/formats/image_table.h"
#include "core/formats/npy.h"
#include "core/formats/tokenizer.h"
#include "core/import/import.h"
#include "core/train/solver_spec.h"
#include "core/train/state_file.h"
#include "tools/common/trace_diff.h"
#include "tools/convert/converters.h"

namespace mini {
namespace {

template <class Work>
void may_refuse(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    std::vector<Report> reports = error.further;
    reports.push_back(error);
    for (const Report& report : reports) {
      if (report.code != Code::internal && report.code != Code::layer_invalid) continue;
      std::cerr << report.text();
      std::abort();
    }
  }
}

void table(const std::string& path, Labels labels) {
  may_refuse([&] {
    const ImageTable table = read_image_table({.path = path, .root = "images/", .labels = labels});
    MINI_CHECK(std::ssize(table.values) == std::ssize(table.rows) * table.width);
    for (const float value : table.values) MINI_CHECK(std::isfinite(value));
  });
}

void list(const std::string& path) {
  table(path, Labels::number);
  table(path, Labels::word);
}

void csv(const std::string& path) { table(path, Labels::vector); }

void npy(const std::string& path) {
  const Array array = read_npy(path);
  MINI_CHECK(array.shape.count() == std::ssize(array.values));
}

void idx(const std::string& path) {
  for (const std::string& labels : {std::string(), path}) {
    may_refuse([&] { convert_idx(path, labels, "fuzzed_lmdb"); });
    std::filesystem::remove_all("fuzzed_lmdb");
  }
}

void trace(const std::string& path) {
  may_refuse([&] { compare_traces(path, path, std::nullopt); });
  compare_traces("reference.trace", path, std::nullopt);
}

// The text's length chooses among the settings, so that a seed is a plain prototxt.
void plan(const Net& net, const std::vector<std::string>& keys, size_t choice) {
  PlanRequest request{
      .param_keys = keys, .type = choice % 2 == 1 ? Type::bf16 : Type::f32, .fuse = choice % 3 > 0};
  request.backward = net.phase == Phase::train;
  if (request.backward) request.update = UpdateRule{};
  make_plan(net, request);
}

void prototxt(const std::string& path) {
  // A mutated path stays in the working directory.
  const std::string text = read_text(path, "net");
  for (const char* way_out : {"\"/", "'/", "..", "\\"}) {
    if (text.find(way_out) != std::string::npos) return;
  }
  may_refuse([&] {
    std::vector<Report> problems;
    SolverSpec::read(read_prototxt(Prototxt::solver, path), problems);
    throw_if_any(problems);
  });
  const Options options = read_prototxt(Prototxt::net, path);
  Parameters parameters;
  for (const Phase phase : {Phase::train, Phase::test}) {
    may_refuse([&] {
      const Net net = Net::build(options, {.state = {.phase = phase}});
      plan(net, parameters.add(net), std::filesystem::file_size(path));
    });
  }
}

void weights(const std::string& path) {
  static const Net kNet =
      Net::build(read_prototxt(Prototxt::net, "net.prototxt"), {.state = {.phase = Phase::train}});
  Parameters parameters;
  const KeyedNet keyed{&kNet, parameters.add(kNet)};
  load_weights({path}, {keyed}, parameters).describe();
  plan(kNet, keyed.keys, std::filesystem::file_size(path));
}

void tokenizer(const std::string& path) {
  Tokenizer made = Tokenizer::read(path);
  std::vector<Token> tokens;
  for (const bool ends : {false, true}) made.encode("a ab  abc's 12 <s> é\n\nb", ends, tokens);
  for (const Token& token : tokens) MINI_CHECK(!made.text_of(token.id).empty());
}

void safetensors(const std::string& path) {
  may_refuse([&] { StateFile::read(path); });
  may_refuse([&] { read_recipe({path}); });
  weights(path);
}

void onnx_model(const std::string& path) {
  const ImportedNet net = ImportedNet::from(path, {});
  Net::build(Options::parse_net(net.prototxt()), {});
}

using Target = void (*)(const std::string&);

Target chosen_target() {
  const std::map<std::string, Target> targets = {{"list", list},
                                                 {"csv", csv},
                                                 {"npy", npy},
                                                 {"idx", idx},
                                                 {"trace", trace},
                                                 {"prototxt", prototxt},
                                                 {"weights", weights},
                                                 {"safetensors", safetensors},
                                                 {"tokenizer", tokenizer},
                                                 {"onnx", onnx_model}};
  const char* name = std::getenv("MINI_FUZZ_TARGET");
  quieten_log(true);
  if (name != nullptr && targets.contains(name)) return targets.at(name);
  std::cerr << "MINI_FUZZ_TARGET names no target; scripts/fuzz sets it\n";
  std::exit(2);
}

// Random bytes seldom turn one number into another that matters.
bool change_a_number(std::string& text, const Random& random) {
  constexpr const char* kEdges[] = {"0",
                                    "1",
                                    "2",
                                    "3",
                                    "4",
                                    "5",
                                    "7",
                                    "-1",
                                    "-2",
                                    "-5",
                                    "64",
                                    "1000",
                                    "65536",
                                    "16777217",
                                    "0.5",
                                    "1e38",
                                    "2147483647",
                                    "-2147483648",
                                    "4294967295",
                                    "137438953472",
                                    "9223372036854775807",
                                    "1, 1",
                                    "2, 2, 2"};
  const size_t start = text.find_first_of("0123456789", random.below(0, std::ssize(text) + 1));
  if (start == std::string::npos) return false;
  text.replace(start, text.find_first_not_of("0123456789.", start) - start,
               kEdges[random.below(1, std::ssize(kEdges))]);
  return true;
}

}  // namespace
}  // namespace mini

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::string text(data, data + size);
  if (seed % 2 == 0 || !mini::change_a_number(text, {seed}) || text.size() > most)
    return LLVMFuzzerMutate(data, size, most);
  std::copy(text.begin(), text.end(), data);
  return text.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const mini::Target kTarget = mini::chosen_target();
  static const int kFile = memfd_create("input", 0);
  MINI_CHECK(ftruncate(kFile, 0) == 0 &&
             pwrite(kFile, data, size, 0) == static_cast<ssize_t>(size));
  mini::may_refuse([] { kTarget(mini::cat("/proc/self/fd/", kFile)); });
  return 0;
}
