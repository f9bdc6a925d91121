// One block of a prototxt, read by field name. It knows the line of each field, and which fields
// nobody has read. No protobuf header leaks through it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace mini {

// The option that fixed a size, so that an error far downstream can point at it.
struct Origin {
  std::string layer;
  std::string option;
  int64_t value = 0;
  Location where;
};

struct Extent {
  int64_t size = 0;
  std::shared_ptr<const Origin> origin;

  Extent(int64_t plain_size = 0, std::shared_ptr<const Origin> from = nullptr)
      : size(plain_size), origin(std::move(from)) {}
  operator int64_t() const { return size; }
};

class Options {
 public:
  struct Block;
  Options() = default;
  explicit Options(std::shared_ptr<const Block> block) : block_(std::move(block)) {}

  bool knows(std::string_view field) const;  // it is in the schema
  bool has(std::string_view field) const;    // it is in the file

  // An absent field has its default.
  int64_t integer(std::string_view field) const;
  float real(std::string_view field) const;
  bool flag(std::string_view field) const;
  std::string text(std::string_view field) const;  // a string, or the name of an enum value
  Options child(std::string_view field) const;

  std::vector<int64_t> integers(std::string_view field) const;  // of flags too
  std::vector<float> reals(std::string_view field) const;
  std::vector<std::string> texts(std::string_view field) const;
  std::vector<Options> children(std::string_view field) const;

  Extent extent(std::string_view field) const;     // an integer that must be at least 1
  std::string path(std::string_view field) const;  // a file name that must be given, resolved

  // Accepts a field that has no bearing on results.
  void hint(std::string_view field) const;

  // The line of a field, or of this block if the field is absent.
  Location where(std::string_view field = "", int index = 0) const;

  // Throws config-invalid.
  [[noreturn]] void refuse(std::string_view field, const std::string& message,
                           const std::string& help) const;

  struct Unread {
    std::string field;
    Location where;
  };
  std::vector<Unread> unread() const;

  // Marks the block as belonging to a layer, for the origins of its extents.
  Options of_layer(const std::string& name) const;

  std::string wire_format() const;
  const Block& block() const { return *block_; }  // opaque outside core/config

 private:
  std::shared_ptr<const Block> block_;
};

// A field that a layer adds to the schema; its default gives its type.
struct Field {
  enum class Kind { flag, integer, real, text, integers, reals, filler };

  std::string name;
  Kind kind;
  std::string default_text;

  Field(std::string field, Kind of_kind) : name(std::move(field)), kind(of_kind) {}
  Field(std::string field, bool value);
  Field(std::string field, int value);
  Field(std::string field, double value);
  Field(std::string field, const char* value);
};

}  // namespace mini
