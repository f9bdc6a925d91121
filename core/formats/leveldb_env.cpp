#include "core/formats/leveldb_env.h"

#include <leveldb/env.h>

#include "core/base/descriptor.h"

namespace mini {
namespace {

using leveldb::Status;

thread_local bool opening = false;

class Table : public leveldb::RandomAccessFile {
 public:
  explicit Table(std::string path) : path_(std::move(path)) {}

  // Opened anew each time, since a thousand tables may be in use.
  Status Read(uint64_t offset, size_t bytes, leveldb::Slice* result, char* scratch) const override {
    *result = {scratch, bytes};
    const Descriptor file(path_, O_RDONLY);
    return file.read_at(static_cast<int64_t>(offset), scratch, static_cast<int64_t>(bytes))
               ? Status::OK()
               : Status::IOError(path_, "is gone or cut short");
  }

 private:
  std::string path_;
};

class ReadingEnv : public leveldb::EnvWrapper {
 public:
  ReadingEnv() : EnvWrapper(Env::Default()) {}

  Status NewRandomAccessFile(const std::string& path, leveldb::RandomAccessFile** file) override {
    if (!FileExists(path)) return Status::NotFound(path, "is missing");
    *file = new Table(path);
    return Status::OK();
  }

  // After one compaction has failed, LevelDB starts no other and goes on serving reads.
  Status NewWritableFile(const std::string& path, leveldb::WritableFile** file) override {
    return opening ? EnvWrapper::NewWritableFile(path, file) : Status::NotSupported(path);
  }
};

}  // namespace

Status open_for_reading(leveldb::Options options, const std::string& folder, leveldb::DB** db) {
  static auto* const env = new ReadingEnv;
  options.env = env;
  opening = true;
  Status status = leveldb::DB::Open(options, folder, db);
  opening = false;
  return status;
}

}  // namespace mini
