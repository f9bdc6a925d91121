// The patterns that reader.h describes.
#pragma once

#include "core/import/reader.h"

namespace mini {

struct NodePattern {
  enum class Kind : uint8_t { any, constant, uniform, number, node };

  Kind kind = Kind::any;
  std::string name;
  std::string type;  // of a node
  int output = 0;    // which of its results, written as in MaxPool.1
  double number = 0;
  std::vector<NodePattern> inputs;

  static NodePattern parse(std::string_view text);

  int weight() const;  // how particular it is

  // On success, `attempt` gains what was matched.
  bool matches(const GraphSoFar& reading, const std::string& tensor,
               OnnxReader::Attempt& attempt) const;
};

}  // namespace mini
