// A job around the layers of tests/plugins/audited.cpp.
#pragma once

#include "core/base/files.h"
#include "core/base/text.h"
#include "tests/support/support.h"

namespace mini {

struct AuditedJob {
  std::string options;  // of audited_param
  std::string shape = "4, 6";
  double deviation = 1;
  std::string before;  // layers that change the blob "x" in place
  std::string after;   // and "y"
  std::string solver = "max_iter: 3 base_lr: 0";

  void write() const {
    write_file(
        "net.prototxt",
        cat("layer { name: 'data' type: 'DummyData' top: 'data' dummy_data_param { shape { dim: [",
            shape, "] } data_filler { type: 'gaussian' std: ", deviation,
            " } } }\n"
            "layer { name: 'gain' type: 'Scale' bottom: 'data' top: 'x' } ",
            before,
            "\n"
            "layer { name: 'it' type: 'Audited' bottom: 'x' top: 'y' audited_param { ",
            options, " } }\n", after,
            "layer { name: 'loss' type: 'Reduction' bottom: 'y' top: 'loss' loss_weight: 1 "
            "reduction_param { operation: SUMSQ } }\n"));
    write_file(
        "solver.prototxt",
        "net: 'net.prototxt' lr_policy: 'fixed' snapshot_prefix: 'run' random_seed: 1 " + solver);
  }
};

}  // namespace mini
