// Reading files as people save them, and writing files that are either whole or absent.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mini {

// Throws file-missing unless the path exists. `what` is its role: "weights file". `advice` is
// the help where no likelier cause is found.
void require_exists(const std::string& path, std::string_view what, std::string_view advice = "");

std::string read_file(const std::string& path, std::string_view what);

// With "\n" line ends and no byte order mark, and from UTF-16 if its mark says so.
std::string read_text(const std::string& path, std::string_view what);

// Throws file-corrupt.
[[noreturn]] void refuse_file(const std::string& path, const std::string& message,
                              const std::string& help);

std::string start_of_file(const std::string& path, size_t bytes);  // empty if it cannot be read

// A relative path counts from the working directory and, failing that, from beside `anchor`.
std::string resolve_path(const std::string& path, const std::string& anchor);

// Throws io-error unless `path` could be made, folders and all, with room for files of `total`
// bytes of which one has `largest`. It changes nothing.
void require_writable_place(const std::string& path, int64_t largest = 0, int64_t total = 0);

// Creates the folder that `path` would be in and proves that a file can be written there.
void require_writable(const std::string& path);

// Writes beside `path`, syncs, then renames: a failure leaves what was there before.
void write_file(const std::string& path, std::string_view content);

}  // namespace mini
