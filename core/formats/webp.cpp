#include <webp/decode.h>

#include "core/formats/codecs.h"
#include "core/formats/exif.h"

namespace mini {

Decoded decode_webp(std::string_view file) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes, file.size(), &features) == VP8_STATUS_OK) {
    if (features.has_animation != 0)
      refuse_image("the WebP is an animation", "save one frame of it");
    const int channels = features.has_alpha != 0 ? 4 : 3;
    Image image = blank_image(channels, features.height, features.width);
    const auto decode = channels == 4 ? WebPDecodeBGRAInto : WebPDecodeBGRInto;
    if (decode(bytes, file.size(), image.storage.data(), image.storage.size(),
               features.width * channels) != nullptr)
      return {std::move(image), orientation_in(exif_of_webp(file))};
  }
  refuse_image("the WebP cannot be decoded whole");
}

}  // namespace mini
