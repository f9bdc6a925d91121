#include "core/data/database.h"

#include <filesystem>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace mini {

std::unique_ptr<Database> open_database(const std::string& path) {
  namespace fs = std::filesystem;
  require_exists(path, "dataset");
  std::error_code ignored;
  const bool leveldb = fs::exists(fs::path(path) / "CURRENT", ignored);
  if (!leveldb && !fs::exists(fs::path(path) / "data.mdb", ignored)) {
    throw Error(
        {.code = Code::file_corrupt,
         .message = cat(path, " is neither an LMDB nor a LevelDB"),
         .help =
             "name the folder that holds data.mdb (LMDB) or CURRENT (LevelDB); mini_data makes one",
         .where = {path}});
  }
  std::unique_ptr<Database> database = leveldb ? open_leveldb(path) : open_lmdb(path);
  if (database->size() == 0) {
    throw Error({.code = Code::file_corrupt,
                 .message = cat("the dataset ", path, " has no records"),
                 .help = "make it again, and check that the converter finds its input",
                 .where = {path}});
  }
  return database;
}

}  // namespace mini
