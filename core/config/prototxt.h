// Parsing nets and solvers in protobuf's text form.
#pragma once

#include <functional>

#include "core/config/options.h"

namespace mini {

enum class Prototxt { net, solver };

Options read_prototxt(Prototxt kind, const std::string& path);
Options parse_prototxt(Prototxt kind, const std::string& text, const std::string& file_name);

// Lets `block { ... }` stand in a layer, with these fields. If the schema has such a block
// already, the fields join it. Applies to files parsed from now on.
void declare_options(const std::string& block, const std::vector<Field>& fields);

// Says what is wrong with a layer's type, if it does not exist.
using LayerTypeCheck = std::function<std::optional<Report>(const std::string& type)>;
void set_layer_type_check(LayerTypeCheck check);

}  // namespace mini
