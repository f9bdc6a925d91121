#include "core/train/examiner.h"

#include "core/base/log.h"
#include "core/base/warnings.h"

namespace mini {

Examiner::Examiner(const TrainingSetup& setup, bool one_batch)
    : setup_(setup),
      history_(*setup.job),
      judge_(setup.nets.size() > 1 ? find_judge(setup.nets[1]) : nullptr),
      one_batch_(one_batch) {
  if (!one_batch)
    data_warnings_ =
        std::async(std::launch::async, health::check_data, std::cref(*setup.job), false);
}

void Examiner::begin(BatchRunner& train) {
  history_.note(setup_.warnings);
  const std::vector<Report> found =
      data_warnings_.valid() ? data_warnings_.get() : std::vector<Report>();
  history_.note(found);
  for (const Report& warning : found) log_warning(warning);
  if (one_batch_ || !is_allowed(Code::dead_layer) || !is_allowed(Code::input_range) ||
      !is_allowed(Code::no_progress))
    probe_.emplace(train);
}

Observer* Examiner::probe_for(int64_t iteration) {
  return probe_ && history_.is_due(iteration) ? &*probe_ : nullptr;
}

void Examiner::read(int64_t iteration, double loss) {
  for (const Report& warning : history_.add({iteration, loss, probe_->take()}))
    log_warning(warning);
}

void Examiner::begin_test(int64_t iteration) {
  so_far_ = {};
  so_far_.iteration = iteration;
}

void Examiner::see_batch(BatchRunner& test, const Scorecard& scorecard) {
  if (judge_ != nullptr) so_far_.add(test, scorecard);
}

void Examiner::end_test(const Scorecard& scorecard, double training_loss) {
  if (judge_ == nullptr) return;
  answers_ = std::move(so_far_);
  answers_.confusion = scorecard.confusion();
  if (const auto warning = history_.check_answers(answers_.confusion, *judge_, training_loss)) {
    log_warning(*warning);
  }
}

}  // namespace mini
