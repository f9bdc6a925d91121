// A name as a field of a CSV file.
#pragma once

#include <string>

namespace mini {

// Quoted where that is needed. A name that a spreadsheet would take for a formula gets an
// apostrophe in front.
std::string as_csv_text(const std::string& name);
std::string from_csv_text(const std::string& field);

}  // namespace mini
