// HDF5Data: each top reads the dataset of its own name from the listed files.
#include "core/data/hdf5_source.h"
#include "layers/built_in.h"

namespace mini {
namespace {

struct CopyColumns {
  View<const float, 3> rows;  // slot, row, element
  View<float, 2> out;
  const PassState* state;
  int64_t first;

  MINI_KERNEL void operator()(int64_t n, int64_t i) const {
    out(n, i) = rows(state->batch % kBatchSlots, n, first + i);
  }
};

class Hdf5Data : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("hdf5_data_param");
    if (s.node().spec.options.has("transform_param")) {
      s.node().spec.options.refuse("transform_param", "HDF5Data does not transform its data",
                                   "transform it when writing the files");
    }
    if (s.top_count() == 0)
      o.refuse("", "the layer has no top", "name each dataset to read as a top");
    Node& node = s.node();
    node.batch_size = o.extent("batch_size");
    const auto source = std::make_shared<Hdf5Source>(o.path("source"), node.spec.tops,
                                                     o.flag("shuffle"), node.random);
    node.source = source;
    for (int i = 0; i < s.top_count(); ++i)
      s.top(i, Shape{node.batch_size} + source->shapes()[i]).no_gradient();
  }

  void forward(Run& r) const override {
    const Tensor bytes = r.at({Role::batch, 0});
    const Tensor rows(bytes.raw(), {bytes.shape().with(2, bytes.dim(2) / 4)}, bytes.device(),
                      bytes.reporter());
    int64_t first = 0;
    for (int i = 0; i < r.count(Role::top); ++i) {
      const Tensor out = r.top(i).reshaped({rows.dim(1), -1});
      r.for_each(out.shape(), CopyColumns{rows, out, r.context().state, first});
      first += out.dim(1);
    }
  }
};
MINI_REGISTER_LAYER("HDF5Data", Hdf5Data);

}  // namespace
}  // namespace mini
