#include "core/export/passes.h"

namespace mini {

void respell_fork_layers(DeployNet& net) {
  for (DeployLayer& layer : net.layers) {
    pb::LayerParameter& p = layer.proto;
    if (p.has_pooling_param() && p.pooling_param().round_mode() == pb::PoolingParameter::CEIL)
      p.mutable_pooling_param()->clear_round_mode();
  }
}

}  // namespace mini
