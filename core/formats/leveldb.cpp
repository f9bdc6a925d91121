#include <leveldb/db.h>
#include <leveldb/env.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/formats/database.h"
#include "core/formats/leveldb_env.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

// LevelDB locks and rewrites a folder even to read it. It is given a private one, with links to
// the tables and copies of the small files. So a dataset can be read-only, and
// can feed the train and test nets at once.
class Shadow {
 public:
  Shadow(const std::string& path, std::error_code& error) {
    std::string pattern = (fs::temp_directory_path(error) / "minitrain-leveldb-XXXXXX").string();
    if (error || mkdtemp(pattern.data()) == nullptr) {
      error = error ? error : std::error_code(errno, std::generic_category());
      return;
    }
    folder = pattern;
    for (fs::directory_iterator it(path, error), end; !error && it != end; it.increment(error)) {
      const fs::path& file = it->path();
      const std::string name = file.filename().string();
      if (file.extension() == ".ldb" || file.extension() == ".sst") {
        fs::create_symlink(fs::absolute(file), folder / name, error);
      } else if (file.extension() == ".log" || name == "CURRENT" || name.starts_with("MANIFEST")) {
        fs::copy_file(file, folder / name, error);
      }
      if (error) return;
    }
  }
  Shadow(const Shadow&) = delete;
  Shadow& operator=(const Shadow&) = delete;
  ~Shadow() {
    std::error_code ignored;
    if (!folder.empty()) fs::remove_all(folder, ignored);
  }

  fs::path folder;
};

class LevelDb : public Database {
 public:
  explicit LevelDb(std::string path) : path_(std::move(path)), shadow_(path_, shadow_error_) {
    if (shadow_error_) {
      throw Error({.code = Code::io_error,
                   .message = cat("cannot open the LevelDB ", path_, ": ", shadow_error_.message()),
                   .help = "check that you may read it, and write to TMPDIR",
                   .where = {path_}});
    }
    leveldb::Options options;
    options.paranoid_checks = true;
    leveldb::DB* db = nullptr;
    check(open_for_reading(options, shadow_.folder.string(), &db));
    db_.reset(db);
    const std::unique_ptr<leveldb::Iterator> it(db_->NewIterator(reading()));
    for (it->SeekToFirst(); it->Valid(); it->Next()) keys_.push_back(it->key().ToString());
    check(it->status());
  }

  int64_t size() const override { return std::ssize(keys_); }
  std::string key(int64_t i) const override { return keys_[i]; }
  std::string_view value(int64_t i, std::string& storage) const override {
    check(db_->Get(reading(), keys_[i], &storage));
    return storage;
  }

 private:
  static leveldb::ReadOptions reading() {
    leveldb::ReadOptions options;
    options.verify_checksums = true;
    return options;
  }

  void check(const leveldb::Status& status) const {
    if (status.ok()) return;
    std::string reason = status.ToString();
    const std::string hidden = shadow_.folder.string();
    if (const size_t at = reason.find(hidden); at != std::string::npos)
      reason.replace(at, hidden.size(), path_);
    throw Error({.code = Code::file_corrupt,
                 .message = cat("the LevelDB ", path_, " cannot be read: ", reason),
                 .help = "copy or make it again",
                 .where = {path_}});
  }

  std::string path_;
  std::error_code shadow_error_;
  Shadow shadow_;
  std::unique_ptr<leveldb::DB> db_;
  std::vector<std::string> keys_;
};

}  // namespace

std::unique_ptr<Database> open_leveldb(const std::string& path) {
  return std::make_unique<LevelDb>(path);
}

}  // namespace mini
