// A language model that continues a sequence of tokens, and remembers the keys and values so far.
#pragma once

#include "core/model/model.h"

namespace mini {

class Continuation {
 public:
  struct Request {
    Options net;
    NetState state;
    std::vector<std::string> weights;
    Settings settings;
    int64_t length = 0;  // that the sequence will reach
    std::optional<int64_t>
        context;  // by default its table of positions, or its data layer's window
  };

  explicit Continuation(const Request& request);

  // Each call's tokens go on from the call's before. Gives a score for each token that may follow:
  // the logarithm of its probability, but for a constant.
  std::vector<float> scores_after(const std::vector<float>& tokens);

 private:
  std::vector<float> run(int64_t past, const std::vector<float>& tokens);
  void require_causal();

  std::optional<Model> model_;
  std::string input_, output_;
  bool gives_probabilities_ = false;
  int64_t context_ = 0;
  std::vector<float> seen_;  // what the cache holds
};

// From the likeliest tokens that together have the probability `top_p`, by a number in [0, 1).
int64_t draw_token(const std::vector<float>& scores, double temperature, double top_p,
                   float uniform);

}  // namespace mini
