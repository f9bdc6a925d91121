#include "core/formats/database.h"

#include <filesystem>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/text.h"
#include "core/base/users_files.h"

namespace mini {

std::unique_ptr<Database> open_database(const std::string& path) {
  namespace fs = std::filesystem;
  require_exists(path, "dataset");
  std::error_code ignored;
  const bool leveldb = fs::exists(fs::path(path) / "CURRENT", ignored);
  constexpr size_t kMagicEnd = 20;  // an LMDB may also be one file, with no folder of its own
  const std::string start = start_of_file(path, 4096);
  const bool lone = start.substr(0, kMagicEnd).ends_with("\xde\xc0\xef\xbe");
  if (!leveldb && !lone && !fs::exists(fs::path(path) / "data.mdb", ignored)) {
    refuse_if_foreign(path, start, "database");
    const bool above = fs::exists(fs::path(path) / "train_lmdb", ignored);
    refuse_file(path, cat(path, " is neither an LMDB nor a LevelDB"),
                above ? "name the train_lmdb or val_lmdb inside it"
                      : "name the folder that holds data.mdb (LMDB) or CURRENT (LevelDB); "
                        "mini_data makes one");
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored))
    note_input(entry.path());
  std::unique_ptr<Database> database =
      leveldb ? open_leveldb(path) : open_lmdb(path, lone ? path : path + "/data.mdb");
  if (database->size() == 0) {
    throw Error({.code = Code::file_corrupt,
                 .message = cat("the dataset ", path, " has no records"),
                 .help = "make it again, and check that the converter finds its input",
                 .where = {path}});
  }
  return database;
}

}  // namespace mini
