// Small datasets and jobs, written into the working directory.
#pragma once

#include <functional>
#include <string>

#include "core/tensor/array.h"

namespace mini {

struct Record {
  Array values;  // [C, H, W]; stored as bytes unless `floats`
  float label = 0;
  bool floats = false;
};

// Record i has the key "record" and i in three digits.
void write_lmdb(const std::string& path, int count, const std::function<Record(int)>& record);

// Noise, with a bright band whose place tells the label, which is i % classes.
Record banded_image(int i, const Shape& shape = {1, 8, 8}, int classes = 4);

// net.prototxt: a convolution, `middle` (layers from and to the blob "conv"), dropout and a
// classifier of 4, on train_lmdb in batches of 4 and test_lmdb in batches of 5.
void write_net(const std::string& middle = "", const std::string& transform = "");

// solver.prototxt for that net: SGD with momentum, snapshots named "run", and these lines.
void write_solver(const std::string& lines);

// Both, and both datasets with 40 banded images.
void write_job(const std::string& solver_lines, const std::string& middle = "",
               const std::string& transform = "");

// A small FCN on 100 sizes, with images and masks in a layer each as Caffe has them. A pixel's
// label says whether it is bright.
void write_segmentation(const std::string& solver_lines,
                        const std::function<void(int, Record&, Record&)>& change = {});

// Pixels are interleaved RGB or grey.
std::string png_bytes(int channels, int height, int width, const std::vector<uint8_t>& pixels);
std::string jpeg_bytes(int height, int width, const std::vector<uint8_t>& rgb);

void write_hdf5(const std::string& path,
                const std::vector<std::pair<std::string, Array>>& datasets);

}  // namespace mini
