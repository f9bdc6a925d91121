// The names of a dataset's classes.
#pragma once

#include <string>
#include <vector>

namespace mini {

// Line k names class k. No path gives no names.
std::vector<std::string> read_classes(const std::string& path);

std::string classes_beside(const std::string& dataset);  // that classes.txt, or "" if there is none

}  // namespace mini
