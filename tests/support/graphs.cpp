#include "tests/support/graphs.h"

#include "core/base/random.h"
#include "core/base/text.h"
#include "tests/support/nets.h"

namespace mini {
namespace {

class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed)
      : random_(Random{}.fork(static_cast<int64_t>(seed))),
        net_({pick<int64_t>({1, 2, 3}), channels(), pick<int64_t>({5, 7, 14, 17}),
              pick<int64_t>({6, 7, 16})}) {
    note("x");
  }

  std::string grow(int layers) {
    while (std::ssize(blobs_) <= layers) {
      const Blob from = below(4) == 0 ? pick(blobs_) : blobs_.back();
      note(below(3) == 0 ? activate(from.name) : below(2) == 0 ? combine(from) : transform(from));
    }
    return net_.text;
  }

 private:
  struct Blob {
    std::string name;
    Shape shape;
  };

  int64_t below(int64_t limit) { return random_.below(draws_++, limit); }
  int64_t channels() { return pick<int64_t>({3, 8, 8, 12, 16, 40}); }

  template <class T>
  T pick(const std::vector<T>& some) {
    return some[below(std::ssize(some))];
  }

  void note(const std::string& name) {
    const Net net = net_from(net_.text);
    blobs_.push_back({name, net.values[net.value_named(name)].shape});
  }

  std::string activate(const std::string& x) {
    const auto type = pick<std::string>({"ReLU", "ReLU", "ReLU", "ReLU6", "Swish", "Sigmoid",
                                         "TanH", "ELU", "PReLU", "Dropout", "Bias", "Mish"});
    return net_.add(type, {x});
  }

  std::string combine(const Blob& x) {
    const bool joins = below(3) == 0 && x.shape[1] < 64;
    std::vector<std::string> bottoms = {x.name};
    for (const Blob& other : blobs_) {
      const bool fits = other.shape == (joins ? x.shape.with(1, other.shape[1]) : x.shape);
      if (fits && other.name != x.name && bottoms.size() < 3 && below(2) == 0)
        bottoms.push_back(other.name);
    }
    if (bottoms.size() == 1) return excite(x);
    if (joins) return net_.add("Concat", bottoms);
    return net_.add(
        "Eltwise", bottoms,
        cat("eltwise_param { operation: ", pick<std::string>({"SUM", "SUM", "PROD", "MAX"}), " }"));
  }

  std::string excite(const Blob& x) {
    const std::string mean =
        net_.add("Pooling", {x.name}, "pooling_param { pool: AVE global_pooling: true }");
    const std::string gate = net_.add("Flatten", {net_.add("Sigmoid", {mean})});
    return net_.add("Scale", {x.name, gate}, "scale_param { axis: 0 }");
  }

  std::string transform(const Blob& x) {
    const int64_t stride = std::min(x.shape[2], x.shape[3]) > 4 ? 1 + below(2) : 1;
    const auto kernel = static_cast<int>(1 + 2 * below(3));
    switch (below(9)) {
      case 0:
      case 1:
        return net_.convolve(x.name, channels(), kernel == 5 ? 1 : kernel,
                             below(2) == 0 ? "bias_term: false" : "");
      case 2:
      case 3:
        return net_.convolve(x.name, x.shape[1], std::max(kernel, 3),
                             cat("group: ", x.shape[1], " stride: ", stride));
      case 4:
      case 5: return net_.normalise(x.name);
      case 6:
        return net_.add("Pooling", {x.name},
                        cat("pooling_param { pool: ", below(3) == 0 ? "AVE" : "MAX",
                            " kernel_size: ", 2 + below(2), " pad: 1 stride: ", stride, " }"));
      case 7: {
        if (x.shape[1] < 3) return activate(x.name);
        const std::string part = x.name + cat("_part", draws_);
        return net_.add(
            "Slice", {x.name},
            cat("top: '", part, "' slice_param { slice_point: ", x.shape[1] > 8 ? 8 : 1, " }"));
      }
      default: return net_.add(pick<std::string>({"MVN", "Normalize", "Softmax", "LRN"}), {x.name});
    }
  }

  Random random_;
  int64_t draws_ = 0;
  NetText net_;
  std::vector<Blob> blobs_;
};

}  // namespace

NetText::NetText(const Shape& input)
    : text(cat("layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: ", input,
               " } } }\n")) {}

std::string NetText::add(const std::string& type, const std::vector<std::string>& bottoms,
                         const std::string& options) {
  std::string name = cat(type, ++layers_);
  text += cat("layer { name: '", name, "' type: '", type, "' top: '", name, "' bottom: '",
              join(bottoms, "' bottom: '"), "' ", options, " }\n");
  return name;
}

std::string NetText::convolve(const std::string& bottom, int64_t outputs, int kernel,
                              const std::string& more) {
  return add("Convolution", {bottom},
             cat("convolution_param { num_output: ", outputs, " kernel_size: ", kernel,
                 " pad: ", kernel / 2, ' ', more, " }"));
}

std::string NetText::normalise(const std::string& bottom) {
  return add("Scale", {add("BatchNorm", {bottom})}, "scale_param { bias_term: true }");
}

std::string random_graph(uint64_t seed, int layers) { return RandomGraph(seed).grow(layers); }

}  // namespace mini
