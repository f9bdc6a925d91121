// What keeps a tool from writing over a file that its user still needs.
#pragma once

#include <functional>
#include <string>

namespace mini {

// From now on, no file that this process has read can be written. For a tool, which has one job.
void protect_inputs();

void note_input(const std::string& path);
void release_input(const std::string& path);     // it was only the tool's own earlier output
void require_no_input(const std::string& path);  // throws usage

// Before writing a file that the command did not name. One that is there is renamed, with a
// warning, unless `is_ours` knows it for the same tool's earlier output.
void make_way(const std::string& path, const std::function<bool(const std::string&)>& is_ours);

// The first of STEM_earlier_1ENDING, STEM_earlier_2ENDING and so on that is free.
std::string name_for_earlier(const std::string& stem, const std::string& ending = "");

void move_file(const std::string& from, const std::string& to);  // throws io-error

}  // namespace mini
