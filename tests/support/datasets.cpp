#include "tests/support/datasets.h"

#include <hdf5.h>
#include <png.h>
#include <turbojpeg.h>

#include <filesystem>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/data/datum.h"
#include "core/formats/database.h"

namespace mini {

void write_lmdb(const std::string& path, int count, const std::function<Record(int)>& record) {
  std::filesystem::remove_all(path);
  LmdbWriter writer(path);
  for (int i = 0; i < count; ++i) {
    const Record r = record(i);
    const Shape& shape = r.values.shape;
    Image image{shape[0], shape[1], shape[2], false, r.floats, r.label};
    if (!r.floats) image.storage.assign(r.values.values.begin(), r.values.values.end());
    image.pixels =
        r.floats ? static_cast<const void*>(r.values.values.data()) : image.storage.data();
    writer.append("record" + std::to_string(1000 + i).substr(1), to_datum(image));
  }
  writer.finish();
}

Record banded_image(int i, const Shape& shape, int classes) {
  Record record{Array::zeros(shape), static_cast<float>(i % classes)};
  for (int64_t k = 0; k < shape.count(); ++k) {
    const bool band = k / shape[2] % shape[1] * classes / shape[1] == i % classes;
    record.values.values[k] = static_cast<float>(Random{}.fork(i).below(k, 100) + (band ? 150 : 0));
  }
  return record;
}

void write_net(const std::string& middle, const std::string& transform) {
  const auto data = [&](const char* name, const char* phase, int batch) {
    return cat("layer { name: '", name,
               "' type: 'Data' top: 'data' top: 'label' include { phase: ", phase,
               " } transform_param { scale: 0.00390625 ", transform, " } data_param { source: '",
               name, "_lmdb' batch_size: ", batch, " } }\n");
  };
  write_file(
      "net.prototxt",
      cat("name: 'tiny'\n", data("train", "TRAIN", 4), data("test", "TEST", 5),
          "layer { name: 'conv' type: 'Convolution' bottom: 'data' top: 'conv' "
          "convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: 'xavier' } } }\n"
          "layer { name: 'relu' type: 'ReLU' bottom: 'conv' top: 'conv' }\n",
          middle,
          "\nlayer { name: 'drop' type: 'Dropout' bottom: 'conv' top: 'conv' dropout_param { "
          "dropout_ratio: 0.2 } }\n"
          "layer { name: 'score' type: 'InnerProduct' bottom: 'conv' top: 'score' "
          "inner_product_param { num_output: 4 weight_filler { type: 'xavier' } } }\n"
          "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' top: "
          "'loss' }\n"
          "layer { name: 'accuracy' type: 'Accuracy' bottom: 'score' bottom: 'label' top: "
          "'accuracy' include { phase: TEST } }\n"));
}

void write_solver(const std::string& lines) {
  const auto unless_given = [&](const char* field, const char* value) {
    return lines.find(field) == std::string::npos ? cat(field, ": ", value, '\n') : "\n";
  };
  write_file("solver.prototxt",
             cat("net: 'net.prototxt'\n", unless_given("base_lr", "0.05"),
                 unless_given("lr_policy", "'fixed'"), unless_given("momentum", "0.9"),
                 unless_given("snapshot_prefix", "'run'"), lines, '\n'));
}

void write_job(const std::string& solver_lines, const std::string& middle,
               const std::string& transform) {
  write_lmdb("train_lmdb", 40, [](int i) { return banded_image(i); });
  write_lmdb("test_lmdb", 40, [](int i) { return banded_image(100 + i); });
  write_net(middle, transform);
  write_solver(solver_lines);
}

std::string png_bytes(int channels, int height, int width, const std::vector<uint8_t>& pixels) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(height)};
  image.format = channels == 1 ? PNG_FORMAT_GRAY : channels == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_RGBA;
  std::string bytes(pixels.size() * 2 + 1000, '\0');
  size_t size = bytes.size();
  MINI_CHECK(png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) !=
             0);
  return bytes.substr(0, size);
}

std::string jpeg_bytes(int height, int width, const std::vector<uint8_t>& rgb) {
  tjhandle encoder = tjInitCompress();
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  MINI_CHECK(tjCompress2(encoder, rgb.data(), width, 0, height, TJPF_RGB, &bytes, &size, TJSAMP_444,
                         95, 0) == 0);
  std::string file(bytes, bytes + size);
  tjFree(bytes);
  tjDestroy(encoder);
  return file;
}

void write_hdf5(const std::string& path,
                const std::vector<std::pair<std::string, Array>>& datasets) {
  const hid_t file = H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
  for (const auto& [name, array] : datasets) {
    const std::vector<hsize_t> dims(array.shape.dims().begin(), array.shape.dims().end());
    const hid_t space = H5Screate_simple(array.shape.rank(), dims.data(), nullptr);
    const hid_t dataset = H5Dcreate2(file, name.c_str(), H5T_IEEE_F64LE, space, H5P_DEFAULT,
                                     H5P_DEFAULT, H5P_DEFAULT);
    MINI_CHECK(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                        array.values.data()) >= 0);
    H5Dclose(dataset);
    H5Sclose(space);
  }
  H5Fclose(file);
}

void write_segmentation(const std::string& solver_lines,
                        const std::function<void(int, Record&, Record&)>& change) {
  const auto pair = [&](int i) {
    Record image = banded_image(i, {1, 5 + i % 10, 5 + i / 10});
    Record mask = image;
    for (float& x : mask.values.values) x = x >= 150 ? 1 : 0;
    image.floats = true;
    if (change) change(i, image, mask);
    return std::pair(image, mask);
  };
  write_lmdb("images", 100, [&](int i) { return pair(i).first; });
  write_lmdb("masks", 100, [&](int i) { return pair(i).second; });
  write_file(
      "net.prototxt",
      "layer { name: 'images' type: 'Data' top: 'data' transform_param { scale: 0.01 mean_value: "
      "125 } data_param { source: 'images' batch_size: 1 } }\n"
      "layer { name: 'masks' type: 'Data' top: 'label' data_param { source: 'masks' batch_size: 1 "
      "} }\n"
      "layer { name: 'conv' type: 'Convolution' bottom: 'data' top: 'conv' convolution_param { "
      "num_output: 4 kernel_size: 3 weight_filler { type: 'xavier' } } }\n"
      "layer { name: 'relu' type: 'ReLU' bottom: 'conv' top: 'conv' }\n"
      "layer { name: 'up' type: 'Deconvolution' bottom: 'conv' top: 'up' convolution_param { "
      "num_output: 2 kernel_size: 5 weight_filler { type: 'xavier' } } }\n"
      "layer { name: 'crop' type: 'Crop' bottom: 'up' bottom: 'data' top: 'score' crop_param { "
      "offset: 1 } }\n"
      "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'score' bottom: 'label' top: 'loss' "
      "}\n");
  write_solver(solver_lines);
}

}  // namespace mini
