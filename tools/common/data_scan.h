// Reads whole datasets against a net's contracts, on the CPU, without running what learns.
#pragma once

#include "core/net/net.h"

namespace mini {

struct DataScan {
  std::vector<std::string> lines;  // counts and label histograms
  std::vector<Report> problems;    // one for each bad record, up to a limit
};

DataScan scan_data(const std::vector<const Net*>& nets, int64_t iter_size);

}  // namespace mini
