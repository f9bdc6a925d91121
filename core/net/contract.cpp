#include "core/net/contract.h"

#include "core/base/text.h"

namespace mini {
namespace {

std::string whole_text(double value) {
  return std::abs(value) < 1e15 ? cat(static_cast<int64_t>(value)) : cat(value);
}

std::string label_help(const Contract& contract, float value) {
  const std::string label = whole_text(value);
  const std::string ignore = contract.domain.ignores || contract.ignore_option.empty()
                                 ? "correct the record"
                                 : cat("give ", label, " as ", contract.ignore_option);
  if (value < 0)
    return "labels count from 0: " +
           (contract.domain.ignores ? ignore : "correct the record, or " + ignore);
  if (value == 255 && contract.domain.high < 255)
    return cat("255 often marks void pixels: ", ignore,
               contract.domain.high == 2
                   ? "; if it is the foreground, mini_data pairs stores such masks as 0 and 1"
                   : "");
  const std::string widen =
      contract.origin ? cat("set ", contract.origin->option, " to ", whole_text(value + 1.0))
                      : cat("give the scores ", whole_text(value + 1.0), " classes");
  return cat("labels count from 0: ", widen, ", or ", ignore);
}

std::string index_help(const Contract& contract, float value) {
  if (value < 0 || !contract.origin) return "indices count from 0: correct the data";
  return cat("indices count from 0: set ", contract.origin->option, " to at least ",
             whole_text(value + 1.0));
}

}  // namespace

Report non_finite_report(float value) {
  return {.code = Code::non_finite,
          .message = cat("a value is ", exact(value)),
          .help = "check the data; if the loss was growing, lower base_lr or set clip_gradients",
          .value = value};
}

Report Contract::broken_by(float value) const {
  if (is_nan(value) || kind == Kind::finite) return non_finite_report(value);
  Report report{.value = value, .allowed = {{domain.low, domain.high}}};
  if (kind == Kind::mask) {
    report.code = Code::value_out_of_range;
    report.message =
        value == 0 ? cat("all ", domain.row,
                         " positions of this row are masked, so there is nothing to attend to")
                   : cat("a mask holds ", exact(value));
    report.help = "a mask has a 1 for each token and a 0 for padding, and each row needs a token";
    return report;
  }
  if (!domain.whole) {
    report.code = Code::value_out_of_range;
    report.message =
        cat(exact(value), " is outside [", exact(domain.low), ", ", exact(domain.high), ']');
    report.help = help;
    return report;
  }
  const bool label = kind == Kind::labels;
  const char* noun = label ? "label " : "index ";
  if (value != std::trunc(value)) {
    report.code = Code::index_not_integer;
    report.message = cat(noun, exact(value), " is not an integer");
    report.help =
        cat(label ? "labels" : "indices",
            " must arrive unchanged: no scale, no mean, and no resizing that interpolates");
    return report;
  }
  report.code = label ? Code::label_out_of_range : Code::index_out_of_range;
  report.message = cat(noun, whole_text(value), " is outside [0, ", whole_text(domain.high), ')');
  report.help = label ? label_help(*this, value) : index_help(*this, value);
  if (origin) {
    report.because = cat("layer ", origin->layer, " has ", origin->option, ": ", origin->value,
                         " (", origin->where.str(), ')');
  }
  return report;
}

}  // namespace mini
