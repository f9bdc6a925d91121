#include "core/train/fingerprint.h"

#include <nlohmann/json.hpp>

#include "core/base/checksum.h"
#include "core/base/text.h"

namespace mini {
namespace {

using Json = nlohmann::json;

// Each fact has what it is about, a value, whether that is for people to read, and a place.
class Facts {
 public:
  void add(const std::string& what, const std::string& value) {
    list.push_back({what, value, true, "", 0});
  }

  void add_digest(const std::string& what, std::string_view bytes, const Location& where = {}) {
    list.push_back({what, std::to_string(checksum_of(bytes)), false, where.file, where.line});
  }

  void add_array(const std::string& what, const std::vector<float>& values) {
    add_digest(what, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }

  Json list = Json::array();
};

void add_net(Facts& facts, const TrainingSetup& setup, size_t number) {
  const Net& net = setup.nets[number];
  const std::string of_net = cat(" of the ", name_of(net.phase), " net");
  facts.add("the layer count" + of_net, std::to_string(net.nodes.size()));
  for (const Node& node : net.nodes) {
    const std::string layer = cat("layer ", node.spec.name, of_net);
    facts.add_digest(layer, node.spec.options.wire_format(), node.spec.options.where());
    if (node.source)
      facts.add("the size of " + node.source->name(), counted(node.source->size(), "record"));
    for (const PortSpec& top : node.tops)
      facts.add("the shape of " + net.values[top.id].name, cat(top.shape));
    for (const PortSpec& param : node.params) {
      const auto loaded = setup.parameters.loaded.find(setup.keyed[number].keys[param.id]);
      facts.add_array("the weights of " + layer, loaded == setup.parameters.loaded.end()
                                                     ? std::vector<float>()
                                                     : loaded->second.values);
    }
  }
}

// What a person would fix first comes first.
Facts facts_of(const TrainingSetup& setup, const DeviceState& device_state) {
  const Settings& settings = device_state.settings();
  const Device& device = device_state.device();
  Facts facts;
  facts.add("minitrain's version", MINI_VERSION);
  facts.add("the device", device.kind() == DeviceKind::gpu ? "a GPU" : "the CPU");
  facts.add("the libraries' versions", device.shared_versions());
  facts.add("--precision", name_of(*settings.precision));
  facts.add("--mode", settings.debug ? "debug" : "release");
  facts.add("--deterministic", settings.deterministic ? "on" : "off");
  facts.add("the iteration to start from", std::to_string(setup.progress.iteration));
  facts.add("the number of nets", std::to_string(setup.nets.size()));
  for (size_t i = 0; i < setup.nets.size(); ++i) add_net(facts, setup, i);
  facts.add_digest("the solver", setup.prototxt.wire_format(), setup.prototxt.where());
  facts.add("the seed", std::to_string(*setup.progress.seed));
  return facts;
}

}  // namespace

void require_same_job(const TrainingSetup& setup, DeviceState& device_state) {
  Ranks& ranks = device_state.ranks();
  if (ranks.size() == 1) return;
  const std::string text =
      facts_of(setup, device_state).list.dump(-1, ' ', false, Json::error_handler_t::replace);
  const Json leader = Json::parse(ranks.gather(ranks.leads() ? text : "")[0]);
  const Json own = Json::parse(text);
  ranks.together([&] {
    for (size_t i = 0; i < std::min(own.size(), leader.size()); ++i) {
      const std::string what = own[i][0];
      const std::string value = own[i][1];
      const std::string expected = leader[i][1];
      if (value == expected) continue;
      throw Error({.code = Code::rank_mismatch,
                   .message = cat("rank ", ranks.rank(), " differs from rank 0 in ", what),
                   .help = "give every rank the same files, flags and build",
                   .because = own[i][2] ? cat("it has ", value, ", and rank 0 has ", expected) : "",
                   .where = {own[i][3], own[i][4]}});
    }
  });
}

}  // namespace mini
