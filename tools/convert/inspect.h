// What a dataset holds.
#pragma once

#include <functional>
#include <string>

namespace mini {

struct Inspection {
  std::string path;     // a database, or a folder that mini_data made
  std::string classes;  // by default the classes.txt beside the database
  std::string sheet;    // by default contact_sheet.png
  bool rgb = false;
};

// Reads every record and writes the sheet. Then it throws if some were bad.
void inspect_dataset(const Inspection& request,
                     const std::function<void(const std::string&)>& print);

}  // namespace mini
