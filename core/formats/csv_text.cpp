#include "core/formats/csv_text.h"

#include <iomanip>
#include <sstream>

namespace mini {

std::string as_csv_text(const std::string& name) {
  std::string text = name.find_first_of("=+-@'\t\r ") == 0 ? '\'' + name : name;
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::ostringstream out;
  out << std::quoted(text, '"', '"');
  return out.str();
}

std::string from_csv_text(const std::string& field) {
  const bool quoted = field.size() > 1 && field[0] == '"';
  std::string text;
  for (size_t i = quoted ? 1 : 0; i < field.size() - (quoted ? 1 : 0); ++i) {
    text += field[i];
    if (quoted && field[i] == '"') ++i;
  }
  return text.starts_with('\'') ? text.substr(1) : text;
}

}  // namespace mini
