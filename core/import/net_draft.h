// The layers that an import has made so far. Those that no output needs are dropped at the end.
#pragma once

#include <functional>
#include <map>

#include "core/import/given.h"
#include "core/net/deployment.h"

namespace mini {

using Givens = std::vector<Given>;

struct ImportedLayer : LayerDraft {
  std::vector<std::string> parameters;  // the names of its weights
};

class NetDraft {
 public:
  explicit NetDraft(int64_t batch_size) : batch(batch_size) {}

  const int64_t batch;
  std::string scope;  // after which new layers are named

  // With `fixed`, a layer after it refuses any other shape.
  Given input(const std::string& name, const Shape& shape, bool integral, bool fixed);

  // `options` are the layer's blocks, as a prototxt has them.
  Givens add_with_tops(const std::string& type, const Givens& bottoms, const std::string& options,
                       const Givens& weights, int tops);
  Given add(const std::string& type, const Givens& bottoms, const std::string& options = "",
            const Givens& weights = {}) {
    return add_with_tops(type, bottoms, options, weights, 1)[0];
  }

  // For a layer that takes each element alone, or each row of the last axis. It reads the blob as
  // that lies if it can, and the result is moved as `x` was.
  Given add_by_element(const std::string& type, const Given& x, const std::string& options = "");
  Given add_by_row(const Given& x, const std::function<Given(const Given&)>& layer);

  Given blob_of(const Given& x) const { return x.is_constant() ? x : whole(x.blob); }
  Given stored(const Given& x);  // as a whole blob of that shape

  // These two see to it that layers could make the result.
  Given moved(const Given& x, const std::function<Given(const Given&)>& move);
  Given taken(const Given& x, int axis, const Integers& indices);

  std::vector<ImportedLayer> finish(const std::vector<std::pair<std::string, Given>>& outputs);

 private:
  struct Entry {
    std::string type;
    std::string scope;
    std::vector<int> bottoms, tops;
    Options options = Options::layer();
    Givens weights;
    std::vector<std::string> parameters;
    std::optional<std::array<int64_t, 2>> part;  // of a Slice with one top: its axis and start
  };

  Given whole(int blob) const { return {shapes_[blob], nullptr, blob}; }
  int new_blob(const Shape& shape);
  bool is_reachable(const Given& x) const;
  Given with_shape(Given blob, const Shape& shape);
  Given part_of(const Given& blob, int axis, int64_t first, int64_t size);
  Given parameter(const Given& constant);

  std::vector<Entry> needed(const std::vector<int>& outputs) const;
  std::vector<Entry> with_slices_joined(const std::vector<Entry>& entries);

  std::vector<Entry> entries_;
  std::vector<Shape> shapes_;  // by blob
  std::vector<int> makers_;
  std::map<int, std::string> names_;
  std::map<std::string, int> known_;  // layers without weights, by their text
};

// Lists for `options`: one number if all are alike.
std::string each_or_all(const Integers& values);
std::string real_text(double value);

}  // namespace mini
