// Key-value datasets, read by position in key order.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace mini {

class Database {
 public:
  virtual ~Database() = default;
  virtual int64_t size() const = 0;
  virtual std::string key(int64_t i) const = 0;

  // Safe from several threads. The result may point into `storage`.
  virtual std::string_view value(int64_t i, std::string& storage) const = 0;
};

// The folder's content tells which kind it is. Throws unless it holds a record.
std::unique_ptr<Database> open_database(const std::string& path);

std::unique_ptr<Database> open_lmdb(const std::string& path, const std::string& data_file);
std::unique_ptr<Database> open_leveldb(const std::string& path);

// Makes an LMDB beside `path`, and moves it there when it is whole.
class LmdbWriter {
 public:
  explicit LmdbWriter(std::string path);
  LmdbWriter(const LmdbWriter&) = delete;
  LmdbWriter& operator=(const LmdbWriter&) = delete;
  ~LmdbWriter();

  void append(std::string key, std::string value);  // in key order
  std::string part() const;  // the folder until then, in which other files may be put
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mini
