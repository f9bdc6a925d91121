// Data and ImageData. A batch reaches the device as bytes; one kernel mirrors and varies them,
// subtracts the mean, scales them, and writes them channels-last in the net's type.
#include "core/data/image_source.h"
#include "layers/data/rows.h"

namespace mini {
namespace {

// A Variation ends its row.
MINI_KERNEL Variation variation_of(const View<const float, 3>& rows, int64_t slot, int64_t n) {
  constexpr int kPacks = sizeof(Variation) / sizeof(Pack<4>);
  Pack<4> packs[kPacks];
  MINI_UNROLL
  for (int64_t k = 0; k < kPacks; ++k)
    packs[k] = rows.load<4>(slot, n, rows.dim(2) - 4 * (kPacks - k));
  Variation variation;
  memcpy(static_cast<void*>(&variation), packs, sizeof(variation));
  return variation;
}

template <class Pixel, bool Varied>
struct TransformImages {
  View<const ImageHeader, 3> headers;  // slot, row, 0
  View<const Pixel, 3> rows;           // slot, row, element
  View<const float, 3> floats;         // the same
  View<const float, 3> mean;           // channel, and if it is an image y and x
  View<const float, 1> gains;
  View<Real, 4> images;
  View<float, 1> labels;
  const PassState* state;
  bool has_labels, reverses, blends;

  MINI_KERNEL void operator()(int64_t n, int64_t y, int64_t x) const {
    constexpr auto kHeader = static_cast<int64_t>(sizeof(ImageHeader) / sizeof(Pixel));
    const int64_t slot = state->batch % kBatchSlots;
    const ImageHeader header = headers(slot, n, 0);
    const int64_t channels = images.dim(1);
    const int64_t height = images.dim(2);
    const int64_t width = images.dim(3);
    const auto unmirrored = [&](int64_t column) {
      return header.mirrored != 0 ? width - 1 - column : column;
    };
    const auto read = [&](int64_t c, int64_t row, int64_t column) {
      const int64_t pixel = row * width + unmirrored(column);
      return static_cast<float>(rows(
          slot, n,
          kHeader + (header.interleaved != 0 ? pixel * channels + c : c * height * width + pixel)));
    };
    const bool mean_image = mean.dim(1) * mean.dim(2) > 1;
    bool erased = false;
    const auto give = [&](int64_t stored, float value) {
      const int64_t c = reverses ? channels - 1 - stored : stored;
      const float less =
          mean_image ? mean(c, header.top + y, header.left + unmirrored(x)) : mean(c, 0, 0);
      images(n, c, y, x) = erased ? 0 : (value - less) * gains(c);
    };

    if constexpr (Varied) {
      const Variation variation = variation_of(floats, slot, n);
      erased = variation.erases(y, x);
      variation.pixel(variation.source(y, x, height, width), blends, channels, read, give);
    } else {
      for (int64_t c = 0; c < channels; ++c) give(c, read(c, y, x));
    }
    if (has_labels && y == 0 && x == 0) labels(n) = header.label;
  }
};

template <class Label>
struct MoveMasks {
  View<const Label, 3> rows;
  View<const float, 3> floats;
  View<float, 4> masks;
  const PassState* state;
  int64_t first;

  MINI_KERNEL void operator()(int64_t n, int64_t y, int64_t x) const {
    const int64_t slot = state->batch % kBatchSlots;
    const Variation::Place at =
        variation_of(floats, slot, n).source(y, x, masks.dim(2), masks.dim(3));
    for (int64_t c = 0; c < masks.dim(1); ++c) {
      const int64_t line = c * masks.dim(2) + Variation::nearest(at.y);
      masks(n, c, y, x) =
          static_cast<float>(rows(slot, n, first + line * masks.dim(3) + Variation::nearest(at.x)));
    }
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

  // A net may bring the source along, and `open` is then not called.
  void declare(Setup& s, const Options& own,
               const std::function<std::shared_ptr<ImageSource>()>& open) {
    Node& node = s.node();
    node.batch_size = own.extent("batch_size");
    if (node.source && !node.given_shapes.at(0)) {
      source_ = std::dynamic_pointer_cast<const ImageSource>(node.source);
    } else if (node.source) {
      std::vector<Shape> shapes;
      for (const std::optional<Shape>& given : node.given_shapes) shapes.push_back(given->slice(1));
      source_ = dynamic_cast<const ImageSource&>(*node.source).with_shapes(shapes);
    } else {
      source_ = open();
    }
    node.source = source_;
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
    source_->pixels().floats ? transform<float>(r) : transform<uint8_t>(r);
    if (source_->labels())
      source_->labels()->floats ? copy_labels<float>(r) : copy_labels<uint8_t>(r);
  }

  template <class Pixel>
  void transform(Run& r) const {
    const Tensor images = r.top(0);
    const Array& mean = source_->mean();
    const bool has_labels = r.count(Role::top) > 1 && !source_->labels();
    const auto launch = [&]<bool Varied>() {
      r.for_each({images.dim(0), images.dim(2), images.dim(3)},
                 TransformImages<Pixel, Varied>{
                     rows_as<ImageHeader>(r), rows_as<Pixel>(r), rows_as<float>(r),
                     r.constant(mean.values).reshaped(mean.shape), r.constant(source_->gains()),
                     images, has_labels ? View<float, 1>(r.top(1)) : View<float, 1>(),
                     r.context().state, has_labels, source_->reverses(), source_->blends()});
    };
    source_->is_varied() ? launch.template operator()<true>() : launch.template operator()<false>();
  }

  template <class Label>
  void copy_labels(Run& r) const {
    const Tensor out = r.top(1);
    const int64_t first =
        (int64_t{sizeof(ImageHeader)} + source_->pixels().bytes()) / int64_t{sizeof(Label)};
    if (!source_->moves_labels()) return copy_columns<Label>(r, first, out);
    r.for_each(
        {out.dim(0), out.dim(2), out.dim(3)},
        MoveMasks<Label>{rows_as<Label>(r), rows_as<float>(r), out, r.context().state, first});
  }

  std::shared_ptr<const ImageSource> source_;
};

class Data : public ImageLayer {
  void setup(Setup& s) override {
    const Options o = s.options("data_param");
    o.hint("backend");  // the folder's content decides
    const Transform transform = transform_for(s.node().spec);
    const Colour colour = o.flag("force_encoded_color") ? Colour::colour : transform.colour;
    declare(s, o, [&] {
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
    declare(s, o, [&] {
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
