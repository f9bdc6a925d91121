#include "core/config/prototxt.h"

#include <google/protobuf/io/tokenizer.h>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/config/schema.h"

namespace mini {
namespace {

constexpr int kDeepestNesting = 32;

class FirstError : public protobuf::io::ErrorCollector {
 public:
  void AddError(int at_line, int /*column*/, const std::string& text) override {
    if (!message.empty()) return;
    line = at_line + 1;
    message = text;
  }

  int line = 0;
  std::string message;
};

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
  } else if (name == "LayerParameter" && field.ends_with("_param")) {
    report.help += " A custom layer's options are known once --plugin has loaded it";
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
Report explain(const FirstError& error, const Document& document, Prototxt kind,
               const std::string& text) {
  Report report{.code = Code::config_syntax,
                .message = error.message,
                .help = "check this line and the braces above it",
                .where = {document.file, error.line}};
  const auto says = [&](const char* words) {
    return error.message.find(words) != std::string::npos;
  };
  const std::string line = line_of(text, error.line);
  const auto shows = [&](const char* mark) { return line.find(mark) != std::string::npos; };
  if (const std::string advice = advice_for_foreign_file(text, ""); !advice.empty()) {
    return {.code = Code::file_corrupt,
            .message = "this is not a prototxt",
            .help = advice,
            .where = {document.file}};
  }
  if (says("has no field named")) {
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
  } else if (text.find('\0') != std::string::npos) {
    report.message = "this is a binary file, not a prototxt";
    report.help = "give the text file; weights go with --weights";
  } else if (error.message.ends_with("got: ")) {
    report.message = "the file ends inside a block";
    report.help = "add the missing }";
  }
  return report;
}

}  // namespace

Options parse_prototxt(Prototxt kind, const std::string& text, const std::string& file_name) {
  auto document = std::make_shared<Document>();
  document->schema = current_schema();
  document->file = file_name;
  const protobuf::Descriptor* type = document->schema->pool.FindMessageTypeByName(
      kind == Prototxt::net ? "mini.pb.NetParameter" : "mini.pb.SolverParameter");
  document->root.reset(document->schema->factory.GetPrototype(type)->New());

  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&document->lines);
  parser.SetRecursionLimit(kDeepestNesting);
  parser.AllowPartialMessage(true);  // a layer says better what it lacks
  if (!parser.ParseFromString(text, document->root.get()) || !error.message.empty()) {
    throw Error(explain(error, *document, kind, text));
  }
  return Options(std::make_shared<Options::Block>(
      Options::Block{document, document->root.get(), &document->lines}));
}

Options read_prototxt(Prototxt kind, const std::string& path) {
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
