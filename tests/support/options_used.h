// Which options the layers of a prototxt have looked at, for the manual.
#pragma once

#include "core/config/options.h"

namespace mini {

struct OptionUse {
  std::string block;  // "pooling_param"
  int position = 0;   // of the field in its block
  std::string field;
  std::string default_text;  // empty if the schema names none
  bool hint = false;

  // A layer that finds a field absent, and does not read it, has a default of its own.
  bool found_absent = false;
  bool took_default = false;
};

// Given any block of the file, after its net has been built.
std::vector<OptionUse> options_used(const Options& prototxt);

}  // namespace mini
