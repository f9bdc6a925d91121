// Convolutions and products, put to cuDNN and cuBLASLt as problems for the tuner, and attention.
#pragma once

#include "cuda/tuner.h"

struct cudnnContext;
struct cublasLtContext;

namespace mini::cuda {

// Each library takes most of a second to start, so it starts when first needed.
class Cudnn {
 public:
  Cudnn(cudaStream_t stream, const Numerics& numerics) : stream_(stream), numerics_(numerics) {}
  Problem problem(const Convolution& convolution);

  // Attention has one engine for each shape, so there is nothing to tune.
  bool can_attend(const Attending& attending, Run& run);
  void attend(const Attending& attending, Run& run);

 private:
  struct AttentionGraphs;

  cudnnContext* handle();
  std::shared_ptr<const AttentionGraphs> graphs_for(const Attending& attending, Run& run);

  std::map<std::string, std::weak_ptr<const AttentionGraphs>> attentions_;  // plans own them
  cudaStream_t stream_;
  const Numerics& numerics_;
  std::shared_ptr<cudnnContext> handle_;
};

class Cublas {
 public:
  Cublas(cudaStream_t stream, const Numerics& numerics) : stream_(stream), numerics_(numerics) {}
  Problem problem(const Product& product);

 private:
  cudaStream_t stream_;
  const Numerics& numerics_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace mini::cuda
