// Finds reads of memory that is not the layer's, or that nothing wrote, by changing that memory.
#include "core/audit/checks.h"
#include "core/base/text.h"

namespace mini::audit {
namespace {

constexpr int64_t kWord = 4;

// Halves the filled range until its last word is the one that matters.
Fill least_fill(Bench& bench, Fill fill) {
  int64_t harmless = 0;
  int64_t harmful = (bench.cells().back().start + bench.span(bench.cells().back())) / kWord;
  while (harmful - harmless > 1) {
    const int64_t middle = (harmless + harmful) / 2;
    fill.end = middle * kWord;
    (bench.compare({.fill = fill}).gap ? harmful : harmless) = middle;
  }
  fill.end = harmful * kWord;
  return fill;
}

// Then whatever was there shows through unchanged, and zero stays zero.
bool is_left_unwritten(Bench& bench, const Cell& cell) {
  bool unwritten = cell.result;
  for (const uint8_t byte : {Fill::kHuge, Fill::kHugeNegative}) {
    const int64_t first = cell.start + bench.margin();
    bench.run({.fill = {byte, first, first + cell.format.bytes()}, .on_result = [&](Cell& result) {
                 if (&result != &cell) return;
                 const Comparison c =
                     bench.meter.compare(bench.live(cell), bench.reference(cell), cell.tolerance);
                 unwritten &= c.beyond > 0 && c.beyond_nonzero == 0;
               }});
  }
  return unwritten;
}

std::string usual_cause(const Cell& cell) {
  if (cell.is(Role::param_diff))
    return "backward adds to param_diff, as in Caffe; here it must overwrite";
  if (cell.is(Role::bottom_diff))
    return "backward must overwrite bottom_diff: clear it before adding to it";
  return "buffers are reused, and nothing clears them: give a sum or a maximum its first value";
}

Report explain(Bench& bench, const Fill& fill, const Gap& gap) {
  const Cell& cell = bench.cell_at(fill.end - kWord);
  const int64_t byte = fill.end - kWord - cell.start - bench.margin();
  const int64_t offset = byte / size_of(cell.format.type);
  const int step = gap.cell->first;
  const char* held = fill.byte == Fill::kNan    ? "NaN"
                     : fill.byte == Fill::kHuge ? "a huge value"
                                                : "a huge negative value";
  Report report{.code = Code::uninitialised_read,
                .because = both_values(gap, "if that memory holds 0", cat("if it holds ", held))};
  if (byte < 0 || offset >= cell.count()) {
    report.code = Code::out_of_bounds;
    report.message = cat("a kernel read element ", offset, " of ", cell.name, ", which has ",
                         counted(cell.count(), "element"));
    report.help =
        "correct the kernel's bounds; a View in place of the raw pointer checks each access";
  } else if (step > cell.last) {
    report.message = cat("a kernel read ", cell.element(offset), ", which was no longer kept");
    report.help =
        "take each pointer from Run, in the call that uses it, and name what backward needs in "
        "backward_reads()";
  } else if (is_left_unwritten(bench, cell)) {
    report = {
        .code = Code::unwritten_output,
        .message = cat("the layer left part of ", cell.name, " unwritten"),
        .help = "write every element, zeros too: buffers are reused, and nothing clears them"};
  } else {
    report.message = cat("a kernel read ", cell.element(offset), " before anything wrote it");
    report.help = usual_cause(cell);
  }
  return bench.blamed(report, step, &cell, offset);
}

}  // namespace

// fmaxf drops a NaN, and a maximum or a minimum drops one of the two signs.
void check_reads(Bench& bench) {
  for (const uint8_t byte : {Fill::kNan, Fill::kHuge, Fill::kHugeNegative}) {
    const std::optional<Gap> first = bench.compare({.fill = {byte}, .guarded = true}).gap;
    if (!first) continue;
    const Fill fill = least_fill(bench, {byte});
    std::optional<Gap> again;
    confirm(bench, *first, [&] {
      again = bench.compare({.fill = fill}).gap;
      return again && !bench.compare().gap;
    });
    throw Error(explain(bench, fill, *again));
  }
}

}  // namespace mini::audit
