// How a trained model is fed. Its weights carry this, so that no dataset need be at hand.
#pragma once

#include "core/data/decoding.h"
#include "core/data/transform.h"

namespace mini {

// From an image file to the values that the test net saw.
struct ImageRecipe {
  std::string blob;
  Shape usual;  // that the net was given, without the batch axis
  Decoding decoding;
  Transform transform;      // central and unmirrored, with its mean image in it
  bool floats = false;      // padding and a scaled crop are not rounded to bytes
  bool pixels = true;       // the records were images, and not other numbers
  bool net_scales = false;  // the net subtracts the mean and scales by itself

  // With what a Data or ImageData layer's own options say in place of this one's.
  ImageRecipe overlaid_with(const LayerSpec& layer) const;

  // For an Input of this shape, without its batch axis, of which nothing else is known.
  static ImageRecipe plain(const std::string& blob, const Shape& shape);

  // For a net whose input has been given this shape since.
  ImageRecipe fitted_to(const Shape& input) const;

  std::optional<Shape> shape() const;            // unless it follows the image's
  Image as_record(Image image) const;            // of an image from a file
  Array prepare(const std::string& file) const;  // [1, C, H, W]
  std::string steps() const;                     // the same in words
};

struct Recipe {
  std::vector<ImageRecipe> inputs;
  std::vector<std::string> classes;
  bool regression = false;  // the outputs are quantities, and not scores to rank

  const ImageRecipe* input_for(const std::string& blob) const;  // the only one serves any name

  // docs/file-formats.md has the format.
  std::string json() const;
  static Recipe from_json(const std::string& text, const std::string& file);  // throws file-corrupt
};

}  // namespace mini
