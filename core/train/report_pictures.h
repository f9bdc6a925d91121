// The parts of a run's report that show records and answers, as markup.
#pragma once

#include "core/health/answers.h"

namespace mini {

using ClassNames = std::vector<std::string>;

std::string show_batch(const Net& net, const ClassNames& names);
std::string show_mistakes(const Net& net, const health::Answers& answers, const ClassNames& names);
std::string show_confusion(const Confusion& confusion, int64_t classes, const ClassNames& names);

}  // namespace mini
