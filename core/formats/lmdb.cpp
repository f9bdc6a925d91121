#include <lmdb.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <vector>

#include "core/base/descriptor.h"
#include "core/base/error.h"
#include "core/base/staged_folder.h"
#include "core/base/text.h"
#include "core/formats/database.h"
#include "core/formats/file_stamp.h"

namespace mini {
namespace {

using Environment = std::unique_ptr<MDB_env, decltype(&mdb_env_close)>;
using Transaction = std::unique_ptr<MDB_txn, decltype(&mdb_txn_abort)>;

Environment make_environment() {
  MDB_env* env = nullptr;
  MINI_CHECK(mdb_env_create(&env) == 0);
  return {env, mdb_env_close};
}

// Where the file starts in memory, given an address in its mapping.
const char* mapping_of(const void* inside) {
  const auto address = reinterpret_cast<uintptr_t>(inside);
  std::ifstream maps("/proc/self/maps");
  uintptr_t start = 0;
  uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; std::getline(maps >> std::hex >> start >> dash >> end, rest);) {
    if (start <= address && address < end)
      return static_cast<const char*>(inside) - (address - start);
  }
  fail_check("/proc/self/maps lists the LMDB", __FILE__, __LINE__);
}

// One walk notes where each record lies. Records are then read from the file and not from LMDB's
// mapping of it, where a file that shrinks would be a SIGBUS.
class Lmdb : public Database {
 public:
  Lmdb(std::string path, const std::string& data_file)
      : path_(std::move(path)), file_(data_file, O_RDONLY), stamp_(FileStamp::of(file_)) {
    if (file_ < 0) fail(std::strerror(errno));
    if (stamp_.bytes == 0) fail("data.mdb is empty");
    const Environment env = make_environment();
    // Caffe's converters ask for a terabyte of address space; the file's own size will do.
    check(mdb_env_set_mapsize(env.get(), stamp_.bytes));
    check(mdb_env_open(env.get(), data_file.c_str(), MDB_RDONLY | MDB_NOLOCK | MDB_NOSUBDIR, 0));
    MDB_envinfo info;
    MDB_stat stat;
    check(mdb_env_info(env.get(), &info));
    check(mdb_env_stat(env.get(), &stat));

    // A sound file is short too, if its last pages were taken and freed in one transaction.
    const auto needed = static_cast<int64_t>((info.me_last_pgno + 1) * stat.ms_psize);
    const std::string shortfall = cat("data.mdb has ", stamp_.bytes, " bytes of ", needed);
    if (stamp_.bytes < needed && !can_be_walked(env.get())) fail(shortfall);
    const char* start = nullptr;
    check(walk(env.get(), [&](const MDB_val& key, const MDB_val& value) {
      if (start == nullptr) start = mapping_of(key.mv_data);
      keys_.append(static_cast<const char*>(key.mv_data), key.mv_size);
      const Record& record = records_.emplace_back(
          Record{keys_.size(), static_cast<const char*>(value.mv_data) - start,
                 static_cast<int64_t>(value.mv_size)});
      if (record.offset + record.bytes > stamp_.bytes) fail(shortfall);
    }));
  }

  int64_t size() const override { return std::ssize(records_); }

  std::string key(int64_t i) const override {
    const size_t first = i == 0 ? 0 : records_[i - 1].key_end;
    return keys_.substr(first, records_[i].key_end - first);
  }

  std::string_view value(int64_t i, std::string& storage) const override {
    storage.resize(records_[i].bytes);
    const bool whole = file_.read_at(records_[i].offset, storage.data(), records_[i].bytes);
    const int reason = errno;
    stamp_.require_same(FileStamp::of(file_), path_);
    if (!whole) fail(std::strerror(reason));
    return storage;
  }

 private:
  struct Record {
    size_t key_end;
    int64_t offset;
    int64_t bytes;
  };

  // Gives LMDB's status.
  template <class Visit>
  static int walk(MDB_env* env, const Visit& visit) {
    MDB_txn* txn = nullptr;
    if (const int status = mdb_txn_begin(env, nullptr, MDB_RDONLY, &txn)) return status;
    const Transaction guard(txn, mdb_txn_abort);
    MDB_dbi table = 0;
    MDB_cursor* cursor = nullptr;
    if (const int status = mdb_dbi_open(txn, nullptr, 0, &table)) return status;
    if (const int status = mdb_cursor_open(txn, table, &cursor)) return status;
    const std::unique_ptr<MDB_cursor, decltype(&mdb_cursor_close)> closer(cursor, mdb_cursor_close);
    MDB_val key;
    MDB_val value;
    int status = 0;
    while ((status = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == 0) visit(key, value);
    return status == MDB_NOTFOUND ? 0 : status;
  }

  // In a process of its own, since touching a page that the file lacks ends it.
  static bool can_be_walked(MDB_env* env) {
    const pid_t child = fork();
    if (child == 0) {
      for (const int number : {SIGBUS, SIGSEGV, SIGABRT})
        std::signal(number, [](int) { _exit(1); });
      close(STDERR_FILENO);
      _exit(walk(env, [](const MDB_val&, const MDB_val&) {}) == 0 ? 0 : 1);
    }
    int outcome = 1;
    return child > 0 && waitpid(child, &outcome, 0) == child && outcome == 0;
  }

  void check(int status) const {
    if (status != 0) fail(mdb_strerror(status));
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw Error({.code = Code::file_corrupt,
                 .message = cat("the LMDB ", path_, " cannot be read: ", reason),
                 .help = "copy or make it again",
                 .where = {path_}});
  }

  std::string path_;
  Descriptor file_;
  FileStamp stamp_;
  std::string keys_;  // end to end
  std::vector<Record> records_;
};

}  // namespace

std::unique_ptr<Database> open_lmdb(const std::string& path, const std::string& data_file) {
  return std::make_unique<Lmdb>(path, data_file);
}

struct LmdbWriter::State {
  static constexpr size_t kBytesPerCommit = 4 << 20;
  static constexpr size_t kOverhead = 100;  // of a waiting record

  StagedFolder folder;
  Environment env = make_environment();
  std::vector<std::pair<std::string, std::string>> waiting;
  size_t waiting_bytes = 0;
  size_t map_bytes = 128 << 20;

  explicit State(std::string path) : folder(std::move(path)) {}

  // LMDB calls a write that the disk cut short EIO.
  void check(int status) const {
    if (status == 0) return;
    throw Error(
        {.code = Code::io_error,
         .message = cat("cannot write ", folder.path(), ": ",
                        status == EIO ? "the disk is full or failing" : mdb_strerror(status)),
         .help = "check that the disk has room and that you may write there",
         .where = {folder.path()}});
  }

  int try_commit() {
    MDB_txn* txn = nullptr;
    check(mdb_txn_begin(env.get(), nullptr, 0, &txn));
    Transaction guard(txn, mdb_txn_abort);
    MDB_dbi table = 0;
    check(mdb_dbi_open(txn, nullptr, 0, &table));
    for (auto& [key, value] : waiting) {
      MDB_val k{key.size(), key.data()};
      MDB_val v{value.size(), value.data()};
      if (const int status = mdb_put(txn, table, &k, &v, MDB_APPEND)) return status;
    }
    return mdb_txn_commit(guard.release());
  }

  void commit() {
    int status = 0;
    while ((status = try_commit()) == MDB_MAP_FULL)
      check(mdb_env_set_mapsize(env.get(), map_bytes *= 2));
    check(status);
    waiting.clear();
    waiting_bytes = 0;
  }
};

LmdbWriter::LmdbWriter(std::string path) : state_(std::make_unique<State>(std::move(path))) {
  state_->check(mdb_env_set_mapsize(state_->env.get(), state_->map_bytes));
  state_->check(mdb_env_open(state_->env.get(), state_->folder.part().c_str(),
                             MDB_NOLOCK | MDB_NOSYNC, 0666));
}

LmdbWriter::~LmdbWriter() = default;

void LmdbWriter::append(std::string key, std::string value) {
  state_->waiting_bytes += key.size() + value.size() + State::kOverhead;
  state_->waiting.emplace_back(std::move(key), std::move(value));
  if (state_->waiting_bytes >= State::kBytesPerCommit) state_->commit();
}

std::string LmdbWriter::part() const { return state_->folder.part(); }

void LmdbWriter::finish() {
  state_->commit();
  state_->check(mdb_env_sync(state_->env.get(), 1));
  state_->env.reset();
  state_->folder.publish();
}

}  // namespace mini
