// One block of a prototxt, read and set by field name. It knows the line of each field, and which
// fields nobody has read. No protobuf header leaks through it.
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

class OptionValue;

class Options {
 public:
  struct Block;
  Options() = default;
  explicit Options(std::shared_ptr<const Block> block) : block_(std::move(block)) {}

  explicit operator bool() const { return block_ != nullptr; }

  // A net with no layers. Errors in it name `file`, and relative paths may count from there.
  static Options net(const std::string& file = "net");
  static Options parse_net(const std::string& text, const std::string& file = "net");
  static Options solver(const std::string& file = "solver");
  static Options layer(const std::string& name = "", const std::string& type = "",
                       const std::vector<std::string>& bottoms = {},
                       const std::vector<std::string>& tops = {});

  // These change this block alone, and not its copies or the block that it was taken from. A path
  // is a field, or leads through blocks to one: "convolution_param.weight_filler.type". They throw
  // config-invalid if the schema has no such field, or the value does not fit it.
  Options& set(std::string_view path, const OptionValue& value);
  Options& add(std::string_view path, const OptionValue& value);  // to the path's first list
  Options& clear(std::string_view path);

  std::string str() const;   // as a prototxt has it
  std::string line() const;  // the same on one line

  std::vector<std::string> fields() const;     // in the schema
  Options blank(std::string_view path) const;  // an empty block of the kind that belongs there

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

  // The same, for errors to find at that place.
  Options at(const Location& where) const;

  std::string wire_format() const;
  const Block& block() const { return *block_; }  // opaque outside core/config

 private:
  friend class Overrides;

  Block& own_block();

  std::shared_ptr<const Block> block_;
};

// A number, a flag, a string or an enum value's name, a block, or a list of these.
class OptionValue {
 public:
  struct Item {
    std::optional<int64_t> integer;
    std::optional<double> real;
    std::optional<std::string> text;
    Options block;  // if it is none of those
  };

  template <class Number>
  requires std::is_arithmetic_v<Number> OptionValue(Number number) : items(1) {
    items[0].real = static_cast<double>(number);
    if (std::is_integral_v<Number>) items[0].integer = static_cast<int64_t>(number);
  }
  OptionValue(const char* text) : OptionValue(std::string(text)) {}
  OptionValue(const std::string& text) : items{{.text = text}} {}
  OptionValue(const Options& block) : items{{.block = block}} {}
  OptionValue(std::initializer_list<OptionValue> list) { append(list); }
  template <class T>
  OptionValue(const std::vector<T>& list) {
    append(list);
  }

  std::vector<Item> items;

 private:
  template <class List>
  void append(const List& list) {
    for (const auto& each : list) {
      for (const Item& item : OptionValue(each).items) items.push_back(item);
    }
  }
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
