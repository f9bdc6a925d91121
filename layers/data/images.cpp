// Data and ImageData. A batch reaches the device as bytes; one kernel mirrors them, subtracts the
// mean, scales them, and writes them channels-last in the net's type.
#include "core/data/image_source.h"
#include "layers/data/rows.h"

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

class ImageLayer : public Layer {
 protected:
  // How the weights that are being tested were fed, if they say.
  static const ImageRecipe* trained_input(const LayerSpec& spec) {
    if (!spec.trained || spec.trained->inputs.size() != 1 || spec.tops.empty()) return nullptr;
    return spec.trained->inputs[0].blob == spec.tops[0] ? spec.trained->inputs.data() : nullptr;
  }

  static Transform transform_for(const LayerSpec& spec) {
    const ImageRecipe* trained = trained_input(spec);
    if (trained == nullptr || trained->net_scales) return Transform::from(spec);
    return Transform::is_given(spec) ? with_mean_of(*trained, spec) : trained->transform;
  }

  static Transform with_mean_of(const ImageRecipe& trained, const LayerSpec& spec) {
    Transform own = Transform::from(spec);
    own.mean_image = trained.overlaid_with(spec).transform.mean_image;
    return own;
  }

  static std::unique_ptr<ImageReader> fitted(std::unique_ptr<ImageReader> images,
                                             const LayerSpec& spec) {
    const ImageRecipe* trained = trained_input(spec);
    return trained != nullptr ? as_trained(std::move(images), trained->decoding)
                              : std::move(images);
  }

  // `own` is the block with the layer's batch_size, rand_skip and shuffle.
  static Sampling sampling_for(const Setup& s, const Options& own, const Transform& transform) {
    const Random random = s.node().random;
    const int64_t most_skipped = own.integer("rand_skip");
    return {.transform = transform,
            .any_size = own.extent("batch_size") == 1 && transform.crop.size == 0 &&
                        transform.mean_file.empty(),
            .order = {most_skipped > 0 ? random.below(0, most_skipped) : 0, own.flag("shuffle"),
                      random.fork("order")},
            .random = random.fork("crop")};
  }

  // A net that is being reshaped brings its source along, and `open` is not called.
  void declare(Setup& s, const Options& own, const Transform& transform,
               const std::function<std::shared_ptr<ImageSource>()>& open) {
    Node& node = s.node();
    node.batch_size = own.extent("batch_size");
    if (node.source) {
      std::vector<Shape> shapes;
      for (const std::optional<Shape>& given : node.given_shapes) shapes.push_back(given->slice(1));
      source_ = dynamic_cast<const ImageSource&>(*node.source).with_shapes(shapes);
    } else {
      source_ = open();
    }
    node.source = source_;
    scale_ = transform.scale;
    const Shape rows{rows_of(node)};
    s.top(0, rows + source_->pixels().shape).any_type().channels_last().no_gradient();
    if (source_->labels()) {
      s.top(1, rows + source_->labels()->shape).no_gradient();
    } else if (s.top_count() > 1) {
      s.top(1, rows).no_gradient();
    }
  }

 private:
  void forward(Run& r) const override {
    const bool floats = source_->pixels().floats;
    with_type(r.top(0).type(),
              [&]<class T>() { floats ? transform<T, float>(r) : transform<T, uint8_t>(r); });
    if (!source_->labels()) return;
    const int64_t start = static_cast<int64_t>(sizeof(ImageHeader)) + source_->pixels().bytes();
    source_->labels()->floats ? copy_columns<float>(r, start / 4, r.top(1))
                              : copy_columns<uint8_t>(r, start, r.top(1));
  }

  template <class T, class Pixel>
  void transform(Run& r) const {
    const Tensor images = r.top(0);
    const Array& mean = source_->mean();
    const bool has_labels = r.count(Role::top) > 1 && !source_->labels();
    r.for_each({images.dim(0), images.dim(2), images.dim(3)},
               TransformImages<T, Pixel>{rows_as<ImageHeader>(r), rows_as<Pixel>(r),
                                         r.constant(mean.values).reshaped(mean.shape), images,
                                         has_labels ? View<float, 1>(r.top(1)) : View<float, 1>(),
                                         r.context().state, scale_, has_labels});
  }

  std::shared_ptr<const ImageSource> source_;
  float scale_ = 1;
};

class Data : public ImageLayer {
  void setup(Setup& s) override {
    const Options o = s.options("data_param");
    o.hint("backend");  // the folder's content decides
    const Transform transform = transform_for(s.node().spec);
    const Colour colour = o.flag("force_encoded_color") ? Colour::colour : transform.colour;
    declare(s, o, transform, [&] {
      const LayerSpec& spec = s.node().spec;
      Sampling sampling = sampling_for(s, o, transform);
      std::unique_ptr<ImageReader> images = read_datums(o.path("source"), colour);
      std::unique_ptr<ImageReader> labels;
      if (o.has("label_source")) {
        labels = read_datums(o.path("label_source"), Colour::as_stored);
      } else if (spec.tops.size() > 1 && !spec.silenced_tops.contains(spec.tops[1])) {
        sampling.needs_label = true;
        if (const std::string beside = labels_beside(images->name()); !beside.empty()) {
          o.refuse(
              "source",
              cat("the labels of ", images->name(), " are in ", beside, ", and nothing reads them"),
              cat("add label_source: \"", beside, "\" to data_param, or remove the top ",
                  spec.tops[1]));
        }
      }
      // A mask would not be resized with its image.
      if (!labels || labels->read(0).shape().count(1) == 1)
        images = fitted(std::move(images), spec);
      auto source = std::make_shared<ImageSource>(std::move(images), std::move(labels), sampling);
      source->prefetch = std::clamp<int64_t>(o.integer("prefetch"), 1, 64);
      return source;
    });
  }
};
MINI_REGISTER_LAYER("Data", Data)
    .traits({.dataset_block = "data_param", .reads_images = true})
    .doc(
        "Reads batches of images, and of their labels, from an LMDB or a LevelDB. The records "
        "may hold bytes, floats or encoded images.");

class ImageData : public ImageLayer {
  void setup(Setup& s) override {
    const Options o = s.options("image_data_param");
    const Transform transform = transform_for(s.node().spec);
    const Colour asked = o.flag("is_color") ? Colour::colour : Colour::grey;
    const ImageList list{o.path("source"), o.text("root_folder"),
                         transform.colour == Colour::as_stored ? asked : transform.colour,
                         o.integer("new_height"), o.integer("new_width")};
    if ((list.height == 0) != (list.width == 0))
      o.refuse("", "only one of new_height and new_width is set", "set both, or neither");
    declare(s, o, transform, [&] {
      Sampling sampling = sampling_for(s, o, transform);
      sampling.any_size &= list.height == 0;
      return std::make_shared<ImageSource>(fitted(read_listed_images(list), s.node().spec), nullptr,
                                           sampling);
    });
  }
};
MINI_REGISTER_LAYER("ImageData", ImageData)
    .traits({.dataset_block = "image_data_param", .reads_images = true})
    .doc(
        "Reads batches of image files, from a list with a path and a label on each line. Colour"
        " is BGR, and a photo is turned as its EXIF block says.");

}  // namespace
}  // namespace mini
