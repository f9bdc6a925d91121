#pragma once

#include "core/base/error.h"

namespace mini {

// One JSON object with the keys in docs/errors.md.
std::string to_json(const Error& error);
Error error_from_json(const std::string& text);  // of to_json()'s making

}  // namespace mini
