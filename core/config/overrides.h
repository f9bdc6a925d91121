// What --set changes in a solver and in its nets.
#pragma once

#include <map>

#include "core/config/options.h"

namespace mini {

class Overrides {
 public:
  // Each is FIELD=VALUE or [PHASE:]LAYER.FIELD=VALUE, where a field may lead through blocks.
  explicit Overrides(const std::vector<std::string>& settings);

  Options on_solver(const Options& solver);  // before any net
  Options on_net(const Options& net);        // gives the same copy each time for one net

  void require_all_used() const;

  // For a net that has no solver.
  static Options applied(const std::vector<std::string>& settings, const Options& net);

  static bool gave(const Options& block, std::string_view field);

 private:
  struct Setting {
    std::string place;  // for errors
    std::string path, value;
    bool of_solver = false;
    bool used = false;
  };

  std::vector<Setting> settings_;
  std::vector<std::string> known_;  // the solver's fields and the layers' names
  bool has_solver_ = false;
  std::map<const void*, Options> nets_;
};

}  // namespace mini
