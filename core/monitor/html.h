// Pieces of a page that needs no other file, and runs no script.
#pragma once

#include <string>
#include <vector>

namespace mini {

std::string escaped(const std::string& text);  // of any bytes; for SVG too

namespace html {

using Row = std::vector<std::string>;  // of markup

std::string element(const std::string& tag, const std::string& markup,
                    const std::string& style_class = "");
std::string section(const std::string& title, const std::string& markup);  // empty if the markup is
std::string table(const Row& titles, const std::vector<Row>& rows);
std::string image(const std::string& png, const std::string& style_class);
std::string sparkline(const std::vector<double>& values);  // on a logarithmic scale
std::string page(const std::string& title, const std::string& markup);
bool is_ours(const std::string& path);  // page() made that file

}  // namespace html
}  // namespace mini
