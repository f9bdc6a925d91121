#include "core/train/model.h"

#include "core/base/log.h"

namespace mini {

Model::Model(const Options& prototxt, NetRequest net_request, const std::vector<std::string>& weights, const Settings& settings)
    : settings_(settings) {
  net_request.seed = settings.seed_or_default();
  net_ = Net::build(prototxt, net_request);
  keyed_ = {&net_, parameters_.add(net_)};
  loading_ = load_weights(weights, {keyed_}, parameters_);
  request = plan_request(settings, "net", keyed_.keys);
  for (const std::string& warning : net_.warnings) log_warning(warning);
}

Runner& Model::start() {
  session_ = std::make_unique<Session>(settings_);
  runner_ = std::make_unique<Runner>(*session_, net_, request);
  reserve_memory(*session_, {runner_.get()});
  parameters_.initialise(*session_);
  return *runner_;
}

}  // namespace mini
