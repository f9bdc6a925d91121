// TokenData: windows of a text, and for each token the one that follows it.
#include "core/data/token_source.h"
#include "layers/data/rows.h"

namespace mini {
namespace {

class TokenData : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("token_data_param");
    const Extent window = o.extent("window");
    Node& node = s.node();
    node.batch_size = o.extent("batch_size");
    const bool shuffle = o.has("shuffle") ? o.flag("shuffle") : s.phase() == Phase::train;
    if (!node.source)
      node.source = std::make_shared<TokenSource>(o.path("source"), window,
                                                  RecordOrder{0, shuffle, node.random});
    for (int i = 0; i < std::clamp(s.top_count(), 1, 2); ++i)
      s.top(i, {rows_of(node), window}).no_gradient();
  }

  void forward(Run& r) const override {
    for (int i = 0; i < r.count(Role::top); ++i) copy_columns<float>(r, i, r.top(i));
  }
};

MINI_REGISTER_LAYER("TokenData", TokenData)
    .options("token_data_param", {{"source", Field::Kind::text},
                                  {"batch_size", Field::Kind::integer},
                                  {"window", Field::Kind::integer},
                                  {"shuffle", Field::Kind::flag}})
    .traits({.dataset_block = "token_data_param"})
    .doc(
        "Reads windows of `window` tokens from a [token file](text.md). Top 0 has their ids, and "
        "top "
        "1 the id that follows each. The windows lie end to end. Under `shuffle`, which is the "
        "default in training, each epoch has another order and another shift.");

}  // namespace
}  // namespace mini
