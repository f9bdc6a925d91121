// Data and ImageData. A batch reaches the device as bytes; one kernel mirrors them, subtracts the
// mean, scales them, and writes them channels-last in the net's type.
#include "core/data/image_source.h"
#include "core/data/transform.h"
#include "layers/built_in.h"

namespace mini {
namespace {

template <class T, class Pixel>
struct TransformImages {
  View<const ImageHeader, 3> headers;  // slot, row, 0
  View<const Pixel, 3> rows;           // slot, row, element
  View<const float, 3> mean;           // channel, and if it is an image y and x
  View<T, 4> images;
  View<float, 1> labels;
  const PassState* state;
  float scale;
  bool has_labels;

  MINI_KERNEL void operator()(int64_t n, int64_t y, int64_t x) const {
    constexpr auto kHeader = static_cast<int64_t>(sizeof(ImageHeader) / sizeof(Pixel));
    const int64_t slot = state->batch % kBatchSlots;
    const ImageHeader header = headers(slot, n, 0);
    const int64_t channels = images.dim(1);
    const int64_t area = images.dim(2) * images.dim(3);
    const int64_t from = header.mirrored != 0 ? images.dim(3) - 1 - x : x;
    const int64_t pixel = y * images.dim(3) + from;
    const bool mean_image = mean.dim(1) * mean.dim(2) > 1;
    for (int64_t c = 0; c < channels; ++c) {
      const auto value = static_cast<float>(rows(
          slot, n, kHeader + (header.interleaved != 0 ? pixel * channels + c : c * area + pixel)));
      images(n, c, y, x) =
          (value - (mean_image ? mean(c, header.top + y, header.left + from) : mean(c, 0, 0))) *
          scale;
    }
    if (has_labels && y == 0 && x == 0) labels(n) = header.label;
  }
};

template <class T>
Tensor rows_as(const Tensor& bytes) {
  const Shape shape = bytes.shape().with(2, bytes.dim(2) / static_cast<int64_t>(sizeof(T)));
  return {bytes.raw(), {shape, type_of<T>()}, bytes.device(), bytes.reporter()};
}

class ImageLayer : public Layer {
 protected:
  // `own` is the block with the layer's batch_size and rand_skip.
  void declare(Setup& s, const Options& own, const Transform& transform,
               std::unique_ptr<ImageReader> reader, bool shuffle) {
    Node& node = s.node();
    node.batch_size = own.extent("batch_size");
    const int64_t most_skipped = own.integer("rand_skip");
    const Sampling sampling{.crop = transform.crop,
                            .random_crop = s.phase() == Phase::train,
                            .mirror = transform.mirror,
                            .one_size = !transform.mean_file.empty(),
                            .order = {most_skipped > 0 ? node.random.below(0, most_skipped) : 0,
                                      shuffle, node.random.fork("order")},
                            .random = node.random.fork("crop")};
    const auto source = std::make_shared<ImageSource>(std::move(reader), sampling);
    if (own.knows("prefetch"))
      source->prefetch = std::clamp<int64_t>(own.integer("prefetch"), 1, 64);
    node.source = source;
    mean_ = transform.mean_for(source->whole_shape());
    scale_ = transform.scale;
    floats_ = source->has_floats();
    s.top(0, Shape{node.batch_size} + source->shape()).any_type().channels_last().no_gradient();
    if (s.top_count() > 1) s.top(1, {node.batch_size}).no_gradient();
  }

 private:
  void forward(Run& r) const override {
    if (r.top(0).type() == Type::f32) {
      floats_ ? transform<float, float>(r) : transform<float, uint8_t>(r);
    } else {
      floats_ ? transform<Bf16, float>(r) : transform<Bf16, uint8_t>(r);
    }
  }

  template <class T, class Pixel>
  void transform(Run& r) const {
    const Tensor batch = r.at({Role::batch, 0});
    const Tensor images = r.top(0);
    const bool has_labels = r.count(Role::top) > 1;
    r.for_each({images.dim(0), images.dim(2), images.dim(3)},
               TransformImages<T, Pixel>{rows_as<ImageHeader>(batch), rows_as<Pixel>(batch),
                                         r.constant(mean_.values).reshaped(mean_.shape), images,
                                         has_labels ? View<float, 1>(r.top(1)) : View<float, 1>(),
                                         r.context().state, scale_, has_labels});
  }

  Array mean_;
  float scale_ = 1;
  bool floats_ = false;
};

class Data : public ImageLayer {
  void setup(Setup& s) override {
    const Options o = s.options("data_param");
    o.hint("backend");  // the folder's content decides
    const Transform transform = Transform::from(s.node().spec, o);
    const Colour colour = o.flag("force_encoded_color") ? Colour::colour : transform.colour;
    declare(s, o, transform, read_datums(o.path("source"), colour), o.flag("shuffle"));
  }
};
MINI_REGISTER_LAYER("Data", Data);

class ImageData : public ImageLayer {
  void setup(Setup& s) override {
    const Options o = s.options("image_data_param");
    const Transform transform = Transform::from(s.node().spec, o);
    const Colour asked = o.flag("is_color") ? Colour::colour : Colour::grey;
    const ImageList list{o.path("source"), o.text("root_folder"),
                         transform.colour == Colour::as_stored ? asked : transform.colour,
                         o.integer("new_height"), o.integer("new_width")};
    if ((list.height == 0) != (list.width == 0))
      o.refuse("", "only one of new_height and new_width is set", "set both, or neither");
    declare(s, o, transform, read_listed_images(list), o.flag("shuffle"));
  }
};
MINI_REGISTER_LAYER("ImageData", ImageData);

}  // namespace
}  // namespace mini
