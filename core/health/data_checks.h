// The checks of the data, each with its own share of the time.
#pragma once

#include "core/health/columns.h"
#include "core/health/job.h"

namespace mini::health {

void check_inputs(const Job& job, const Budget& budget, std::vector<Report>& warnings);
void check_labels(const Job& job, const Budget& budget, std::vector<Report>& warnings);
void check_pairs(const Job& job, const Budget& budget, std::vector<Report>& warnings);
void check_leaks(const Job& job, const Budget& budget, std::vector<Report>& warnings);

// The column of a test net that has the same name.
inline const Column* counterpart(const std::vector<Column>& columns, const Column& of) {
  for (const Column& column : columns) {
    if (column.blob() == of.blob()) return &column;
  }
  return nullptr;
}

}  // namespace mini::health
