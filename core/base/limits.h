// The limits on input that docs/limits.md states. Each is tested before the memory or the time that
// it guards is spent. Those on blobs and steps follow from the fault record, in fault.h.
#pragma once

#include <cstdint>

namespace mini {

inline constexpr int64_t kLargestFile = (int64_t{1} << 31) - 1;  // also protobuf's limit
inline constexpr int64_t kLargestStream = 256 << 20;  // a pipe tells its size only by being read
inline constexpr int64_t kLargestPrototxt = 32 << 20;
inline constexpr int64_t kLongestLine = 1 << 20;  // of a list or a table
inline constexpr int kDeepestNesting = 32;
inline constexpr int64_t kMostLayers = 20'000;
inline constexpr int64_t kMostFields = 1'000'000;  // in a prototxt, with each item of a list
inline constexpr int64_t kMostPorts = 10'000;      // bottoms or tops of one layer
inline constexpr int64_t kMostNetPorts = 100'000;  // both, of all layers
inline constexpr int kMostAxes = 32;
inline constexpr int64_t kMostStoredEntries =
    1'000'000;  // layers, blobs and names in a binary file
inline constexpr int64_t kMostPixels = int64_t{1} << 28;
inline constexpr int64_t kMostRecordValues = int64_t{1} << 27;  // in IDX and .npy files
inline constexpr int64_t kLargestLabel = 1 << 24;               // floats skip integers beyond it

}  // namespace mini
