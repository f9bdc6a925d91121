#include <lmdb.h>

#include <filesystem>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/data/database.h"
#include "core/data/staged_folder.h"

namespace mini {
namespace {

namespace fs = std::filesystem;

using Environment = std::unique_ptr<MDB_env, decltype(&mdb_env_close)>;
using Transaction = std::unique_ptr<MDB_txn, decltype(&mdb_txn_abort)>;

Environment make_environment() {
  MDB_env* env = nullptr;
  MINI_CHECK(mdb_env_create(&env) == 0);
  return {env, mdb_env_close};
}

std::string_view view_of(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

// One walk notes where each record lies in the mapped file. After that any thread can read any
// record without a call into LMDB.
class Lmdb : public Database {
 public:
  explicit Lmdb(std::string path) : path_(std::move(path)) {
    std::error_code ignored;
    const uintmax_t file_bytes = fs::file_size(fs::path(path_) / "data.mdb", ignored);
    if (file_bytes == 0) fail("data.mdb is empty");
    // Caffe's converters ask for a terabyte of address space; the file's own size will do.
    check(mdb_env_set_mapsize(env_.get(), file_bytes));
    check(mdb_env_open(env_.get(), path_.c_str(), MDB_RDONLY | MDB_NOLOCK | MDB_NOTLS, 0));

    // Touching a mapped page that the file lacks would be a SIGBUS.
    MDB_envinfo info;
    MDB_stat stat;
    check(mdb_env_info(env_.get(), &info));
    check(mdb_env_stat(env_.get(), &stat));
    const size_t needed = (info.me_last_pgno + 1) * stat.ms_psize;
    if (file_bytes < needed) fail(cat("data.mdb has ", file_bytes, " bytes of ", needed));
    constexpr size_t kSmallestRecord = 10;  // a damaged count must not become an allocation
    records_.reserve(std::min<size_t>(stat.ms_entries, file_bytes / kSmallestRecord));
    index();
  }

  int64_t size() const override { return std::ssize(records_); }
  std::string key(int64_t i) const override { return std::string(view_of(records_[i].first)); }
  std::string_view value(int64_t i, std::string& /*storage*/) const override {
    return view_of(records_[i].second);
  }

 private:
  void index() {
    MDB_txn* txn = nullptr;
    check(mdb_txn_begin(env_.get(), nullptr, MDB_RDONLY, &txn));
    txn_.reset(txn);
    MDB_dbi table = 0;
    check(mdb_dbi_open(txn, nullptr, 0, &table));
    MDB_cursor* cursor = nullptr;
    check(mdb_cursor_open(txn, table, &cursor));
    const std::unique_ptr<MDB_cursor, decltype(&mdb_cursor_close)> closer(cursor, mdb_cursor_close);
    MDB_val key;
    MDB_val value;
    for (int status = 0;
         (status = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) != MDB_NOTFOUND;) {
      check(status);
      records_.emplace_back(key, value);
    }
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
  Environment env_ = make_environment();
  Transaction txn_{nullptr, mdb_txn_abort};
  std::vector<std::pair<MDB_val, MDB_val>> records_;
};

}  // namespace

std::unique_ptr<Database> open_lmdb(const std::string& path) {
  return std::make_unique<Lmdb>(path);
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

void LmdbWriter::finish() {
  state_->commit();
  state_->check(mdb_env_sync(state_->env.get(), 1));
  state_->env.reset();
  state_->folder.publish();
}

}  // namespace mini
