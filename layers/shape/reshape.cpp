// Layers that only rename or reshape. They run no code.
#include "layers/mini.h"

namespace mini {
namespace {

class Flatten : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("flatten_param");
    const Port x = s.bottom(0);
    const int first = x.axis(o, "axis");
    const int end = x.axis(o, "end_axis") + 1;
    if (end <= first) o.refuse("end_axis", "end_axis comes before axis", "swap them");
    s.top(0, x.shape().slice(0, first) + Shape{x.shape().count(first, end)} + x.shape().slice(end))
        .aliases(x);
  }
};
MINI_REGISTER_LAYER("Flatten", Flatten)
    .doc("Merges the axes from `axis` to `end_axis` into one. It copies nothing.")
    .example("", {{2, 3, 4}});

class Reshape : public Layer {
  void setup(Setup& s) override {
    const Options o = s.options("reshape_param");
    const Port x = s.bottom(0);
    const Shape in = x.shape();
    // Here a negative axis counts from one past the end: -1 appends.
    const int64_t axis = o.integer("axis");
    const int64_t first = axis < 0 ? axis + in.rank() + 1 : axis;
    const int64_t end = o.integer("num_axes") == -1 ? in.rank() : first + o.integer("num_axes");
    if (first < 0 || end < first || end > in.rank()) {
      x.mismatch(cat("axis ", axis, " and num_axes ", o.integer("num_axes"),
                     " do not fit the bottom ", in),
                 "correct them");
    }
    const Shape before = in.slice(0, static_cast<int>(first));
    const Shape after = in.slice(static_cast<int>(end));
    std::vector<int64_t> dims = o.child("shape").integers("dim");
    int64_t* inferred = nullptr;
    for (int i = 0; i < std::ssize(dims); ++i) {
      if (dims[i] < -1 || (dims[i] == -1 && inferred != nullptr)) {
        o.refuse("shape", cat("the shape ", Shape(dims), " cannot be worked out"),
                 "use sizes, 0 to copy an axis, and at most one -1");
      }
      if (dims[i] == 0) dims[i] = x.dim(before.rank() + i);
      if (dims[i] == -1) *(inferred = &dims[i]) = 1;
    }
    if (inferred != nullptr)
      *inferred = std::max<int64_t>(1, in.count() / (before + Shape(dims) + after).count());
    s.top(0, before + Shape(dims) + after).aliases(x);
  }
};
MINI_REGISTER_LAYER("Reshape", Reshape)
    .doc(
        "Gives `num_axes` axes from `axis` a new `shape`, in which 0 keeps a size and one -1 "
        "takes what is left. It copies nothing.")
    .example("reshape_param { shape { dim: [0, -1, 2] } }", {{2, 3, 4}});

class Split : public Layer {
  void setup(Setup& s) override {
    const Port x = s.bottom(0);
    for (int i = 0; i < std::max(s.top_count(), 1); ++i) s.top(i, x.shape()).aliases(x);
  }
};
MINI_REGISTER_LAYER("Split", Split)
    .doc("Gives its bottom further names. It copies nothing.")
    .example("", {{2, 3}}, 3);

// Reads blobs, so that they are not outputs.
class Silence : public Layer {
  void setup(Setup& s) override {
    for (int i = 0; i < std::max(s.bottom_count(), 1); ++i) s.bottom(i);
  }
};
MINI_REGISTER_LAYER("Silence", Silence)
    .traits({.training_only = true, .discards = true})
    .doc("Reads blobs and does nothing, so that they are not outputs of the net.")
    .example("", {{2}, {3}}, 0);

}  // namespace
}  // namespace mini
