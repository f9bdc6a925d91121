#include "core/config/prototxt.h"

#include <google/protobuf/io/tokenizer.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "core/base/files.h"
#include "core/base/foreign_files.h"
#include "core/base/limits.h"
#include "core/base/problems.h"
#include "core/base/text.h"
#include "core/config/schema.h"

namespace mini {
namespace {

using Position = std::pair<int, int>;  // a line from 1, and a column

struct Complaint {
  Position at;
  std::string message;
};

// The parser passes over a field that it does not know, and stops at any other fault.
class Complaints : public protobuf::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view text) override {
    stop(line, column, std::string(text));
  }
  void RecordWarning(int line, int column, absl::string_view text) override {
    pass(line, column, std::string(text));
  }
#else
  void AddError(int line, int column, const std::string& text) override {
    stop(line, column, text);
  }
  void AddWarning(int line, int column, const std::string& text) override {
    pass(line, column, text);
  }
#endif

  std::vector<Complaint> all;
  bool stopped = false;

 private:
  void stop(int line, int column, const std::string& text) {
    if (!std::exchange(stopped, true)) all.push_back({{line + 1, column}, text});
  }
  void pass(int line, int column, const std::string& text) {
    if (!stopped && text.find("has no field named") != std::string::npos)
      all.push_back({{line + 1, column}, text});
  }
};

LayerTypeCheck& layer_type_check() {
  static LayerTypeCheck check;
  return check;
}

// The nth piece of text in double quotes.
std::string quoted(const std::string& message, size_t n) {
  const std::vector<std::string> pieces = split(message, '"');
  return 2 * n + 1 < pieces.size() ? pieces[2 * n + 1] : "";
}

std::string line_of(const std::string& text, int line) {
  size_t start = 0;
  for (int i = 1; i < line; ++i) {
    start = text.find('\n', start);
    if (start++ == std::string::npos) return "";
  }
  return text.substr(start, text.find('\n', start) - start);
}

int first_line_of(const std::string& text) {
  const size_t start = std::min(text.find_first_not_of(" \t\n"), text.size());
  return 1 + static_cast<int>(std::count(text.begin(), text.begin() + start, '\n'));
}

// Several words, and none of a prototxt's marks.
bool is_title(const std::string& line) {
  const auto is_text = [](unsigned char c) { return c >= ' '; };
  return line.find_first_of(":{}<>=#\"'") == std::string::npos && split(line, ' ').size() > 1 &&
         std::all_of(line.begin(), line.end(), is_text);
}

bool has_decimal_comma(std::string_view line) {
  const auto is_digit = [&](size_t i) { return line[i] >= '0' && line[i] <= '9'; };
  bool in_list = false;
  for (size_t i = 1; i + 1 < line.size(); ++i) {
    in_list = line[i] == '[' || (in_list && line[i] != ']');
    if (line[i] == ',' && !in_list && is_digit(i - 1) && is_digit(i + 1)) return true;
  }
  return false;
}

void explain_unknown_field(const Schema& schema, Prototxt kind, Report& report) {
  const protobuf::Descriptor* type = schema.pool.FindMessageTypeByName(quoted(report.message, 0));
  const std::string field = quoted(report.message, 1);
  if (type == nullptr) return;
  const std::string name(type->name());
  const bool solver = kind == Prototxt::solver;
  const protobuf::Descriptor* other = schema.pool.FindMessageTypeByName(
      solver ? "mini.pb.NetParameter" : "mini.pb.SolverParameter");
  report.message = cat(name, " has no field ", field);
  report.help =
      suggest(field, field_names(*type), "remove it, or move it to the block it belongs in");
  if (name == (solver ? "SolverParameter" : "NetParameter")) {
    if (other->FindFieldByName(field) == nullptr) return;
    report.help = solver ? "this looks like a net: give the solver file that names it"
                         : "this looks like a solver: give the net that it names";
  } else if (name == "LayerParameter" && field == "layer") {
    report.help = "the layer above is not closed: add a } before this line";
  }
}

std::vector<std::string> enum_values(const Schema& schema, const std::string& field) {
  std::set<std::string> values;
  const protobuf::FileDescriptor& file = *schema.pool.FindFileByName("minitrain.proto");
  for (int i = 0; i < file.message_type_count(); ++i) {
    const protobuf::FieldDescriptor* found = file.message_type(i)->FindFieldByName(field);
    if (found == nullptr || found->enum_type() == nullptr) continue;
    for (int k = 0; k < found->enum_type()->value_count(); ++k) {
      values.emplace(found->enum_type()->value(k)->name());
    }
  }
  return {values.begin(), values.end()};
}

// Puts protobuf's complaint in the user's terms.
Report explain(const Complaint& error, const Document& document, Prototxt kind,
               const std::string& text) {
  Report report{.code = Code::config_syntax,
                .message = error.message,
                .help = "check this line and the braces above it",
                .where = {document.file, error.at.first}};
  const auto says = [&](const char* words) {
    return error.message.find(words) != std::string::npos;
  };
  const std::string line = line_of(text, error.at.first);
  const auto shows = [&](const char* mark) { return line.find(mark) != std::string::npos; };
  const bool binary = text.find('\0') != std::string::npos;
  if (const std::string advice = advice_for_foreign_file(text, ""); !advice.empty() && !binary) {
    return {.code = Code::file_corrupt,
            .message = "this is not a prototxt",
            .help = advice,
            .where = {document.file}};
  }
  if (binary) {
    report.message = "this is a binary file, not a prototxt";
    report.help =
        advice_for_foreign_file(start_of_file(document.file, 4096),
                                "give the text file, saved as UTF-8; weights go with --weights");
    return report;
  }
  if (text.starts_with("{\\rtf")) {
    report.message = "this is rich text, not a prototxt";
    report.help = "save it as plain text";
  } else if (is_title(line) && error.at.first == first_line_of(text)) {
    report.message = cat("the file starts with the title \"", line.substr(0, 80), '"');
    report.help = "put a # before it";
  } else if (says("has no field named") &&
             !(std::isdigit(quoted(error.message, 1)[0]) != 0 && has_decimal_comma(line))) {
    explain_unknown_field(*document.schema, kind, report);
  } else if (says("Unknown enumeration value")) {
    const std::string field = quoted(error.message, 1);
    report.message = cat(field, " cannot be ", quoted(error.message, 0));
    report.help = "use one of " + join(enum_values(*document.schema, field));
  } else if (says("specified multiple times")) {
    report.message = quoted(error.message, 0) + " is given twice";
    report.help = "keep one of the two";
  } else if (shows("\u201c") || shows("\u201d") || shows("\u2018") || shows("\u2019")) {
    report.message = "this line has typographic quotes";
    report.help = "replace them with plain \" quotes";
  } else if (shows("\u00a0")) {
    report.message =
        "this line has a non-breaking space, as text copied from a web page often does";
    report.help = "retype its spaces";
  } else if (shows("\u200b") || shows("\ufeff")) {
    report.message =
        "this line has an invisible character, a zero-width space or a byte order mark";
    report.help = "retype the line";
  } else if (says("escape sequence")) {
    report.message = "this line has a backslash, which starts an escape in a prototxt";
    report.help = "write a path with forward slashes";
  } else if ((says("has no field named") || says("Expected identifier") || says("octal")) &&
             has_decimal_comma(line)) {
    report.message = "this line has a number with a decimal comma";
    report.help = "write it with a point";
  } else if (error.message.ends_with("got: ")) {
    report.message = "the file ends inside a block";
    report.help = "add the missing }";
  }
  return report;
}

// A layer of an unknown type brings options of its own. Those are no fault, and it is the type
// that must be reported: by the net if the file parses otherwise, and else here.
void judge(Complaints& complaints, const Options& root, Prototxt kind, const std::string& text) {
  const Document& document = *root.block().document;
  std::vector<Report> unknown;
  std::map<Position, bool> is_unknown;  // by where each layer starts
  const std::vector<Options> layers =
      kind == Prototxt::net ? root.children("layer") : std::vector<Options>();
  for (int i = 0; i < std::ssize(layers); ++i) {
    const auto at =
        document.lines.GetLocation(document.root->GetDescriptor()->FindFieldByName("layer"), i);
    std::optional<Report> report =
        layers[i].has("type") ? layer_type_check()(layers[i].text("type")) : std::nullopt;
    if (at.line >= 0) is_unknown[{at.line + 1, at.column}] = report.has_value();
    if (!report) continue;
    report->layer = layers[i].text("name");
    report->layer_type = layers[i].text("type");
    report->where = layers[i].where("type");
    unknown.push_back(*report);
  }
  for (const Complaint& complaint : complaints.all) {
    const auto next = is_unknown.upper_bound(complaint.at);
    const bool passed_over = !complaints.stopped || &complaint != &complaints.all.back();
    if (passed_over && next != is_unknown.begin() && std::prev(next)->second &&
        quoted(complaint.message, 0) != "mini.pb.NetParameter" &&
        quoted(complaint.message, 1) != "layer")
      continue;
    unknown.push_back(explain(complaint, document, kind, text));
    throw_if_any(unknown);
  }
}

[[noreturn]] void refuse_size(const Location& where, const std::string& message,
                              const std::string& help) {
  throw Error({.code = Code::size_overflow, .message = message, .help = help, .where = where});
}

void require_short(uintmax_t bytes, const std::string& file) {
  if (bytes <= kLargestPrototxt) return;
  refuse_size({file}, cat(file, " is larger than 32 MiB, the limit for a prototxt"),
              "check that this is the text file; weights go with --weights");
}

// Parsing takes a hundred times the memory of the text, so the blocks are counted first. The count
// ends at a fault of syntax or nesting, which the parser meets next and explains better.
void require_few_blocks(std::string_view text, const std::string& file) {
  constexpr int64_t kOtherBlocks = 1000;  // beside the layers: input_shape, state
  int line = 1;
  int depth = 0;
  int64_t blocks = 0;
  int64_t layers = 0;
  int64_t fields = 0;
  std::string_view field;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if ((c == ':' || c == ',' || c == '{' || c == '<') && ++fields > kMostFields) {
      refuse_size({file, line}, cat("the file has more than ", kMostFields, " fields"),
                  "give weights in a .caffemodel, and data in a dataset");
    }
    if (c == '\n') {
      ++line;
    } else if (c == '#') {
      i = std::min(text.find('\n', i), text.size()) - 1;
    } else if (c == '"' || c == '\'') {
      for (++i; i < text.size() && text[i] != c; ++i) {
        if (text[i] == '\n') return;
        if (text[i] == '\\') ++i;
      }
    } else if (c == '}' || c == '>') {
      if (--depth < 0) return;
    } else if (c == '{' || c == '<') {
      if (++depth > kDeepestNesting) return;
      if (depth > 1) continue;
      layers += field == "layer" || field == "layers" ? 1 : 0;
      if (layers > kMostLayers || ++blocks > kMostLayers + kOtherBlocks) {
        refuse_size({file, line},
                    cat("the file has more than ", kMostLayers,
                        layers > kMostLayers ? " layers" : " blocks"),
                    "use fewer layers");
      }
    } else if (depth == 0 && c >= 'a' && c <= 'z') {
      field = text.substr(i, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", i) - i);
      i += field.size() - 1;
    }
  }
}

}  // namespace

Options parse_prototxt(Prototxt kind, const std::string& text, const std::string& file_name) {
  require_short(text.size(), file_name);
  require_few_blocks(text, file_name);
  auto document = std::make_shared<Document>();
  document->schema = current_schema();
  document->file = file_name;
  const protobuf::Descriptor* type = document->schema->pool.FindMessageTypeByName(
      kind == Prototxt::net ? "mini.pb.NetParameter" : "mini.pb.SolverParameter");
  document->root.reset(document->schema->factory.GetPrototype(type)->New());

  Complaints complaints;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.AllowUnknownField(true);
  parser.WriteLocationsTo(&document->lines);
  parser.SetRecursionLimit(kDeepestNesting);
  parser.AllowPartialMessage(true);  // a layer says better what it lacks
  const bool parsed = parser.ParseFromString(text, document->root.get());
  Options root(std::make_shared<Options::Block>(
      Options::Block{document, document->root.get(), &document->lines}));
  if (!complaints.all.empty()) judge(complaints, root, kind, text);
  MINI_CHECK(parsed);
  return root;
}

bool parses_quietly(const std::string& text, protobuf::Message& message) {
  Complaints complaints;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.SetRecursionLimit(kDeepestNesting);
  parser.AllowPartialMessage(true);
  return parser.ParseFromString(text, &message);
}

void set_layer_type_check(LayerTypeCheck check) { layer_type_check() = std::move(check); }

Options read_prototxt(Prototxt kind, const std::string& path) {
  std::error_code unknown;
  const uintmax_t bytes = std::filesystem::file_size(path, unknown);
  if (!unknown) require_short(bytes, path);
  const std::string text = read_text(path, kind == Prototxt::net ? "net" : "solver");
  if (text.empty()) {
    throw Error({.code = Code::file_corrupt,
                 .message = cat(path, " is empty"),
                 .help = "copy or save it again",
                 .where = {path}});
  }
  return parse_prototxt(kind, text, path);
}

}  // namespace mini
