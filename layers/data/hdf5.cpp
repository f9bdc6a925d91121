// HDF5Data: each top reads the dataset of its own name from the listed files.
#include "core/data/hdf5_source.h"
#include "layers/data/rows.h"

namespace mini {
namespace {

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
    if (!node.source) {
      node.source = std::make_shared<Hdf5Source>(o.path("source"), node.spec.tops,
                                                 o.flag("shuffle"), node.random);
    }
    const std::vector<Shape>& shapes = dynamic_cast<const Hdf5Source&>(*node.source).shapes();
    for (int i = 0; i < s.top_count(); ++i)
      s.top(i, Shape{rows_of(node)} + shapes[i]).no_gradient();
  }

  void forward(Run& r) const override {
    int64_t first = 0;
    for (int i = 0; i < r.count(Role::top); ++i) {
      copy_columns<float>(r, first, r.top(i));
      first += r.top(i).shape().count(1);
    }
  }
};
MINI_REGISTER_LAYER("HDF5Data", Hdf5Data)
    .traits({.dataset_block = "hdf5_data_param"})
    .doc(
        "Each top reads the HDF5 dataset of its own name, as floats. `source` is one file, or a"
        " list of files. Under `shuffle`, a large chunked file is first unpacked, into memory "
        "or into `TMPDIR`.");

}  // namespace
}  // namespace mini
