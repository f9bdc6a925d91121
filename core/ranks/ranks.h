// The processes of one job, and what their hosts agree on. One process is a job of one rank.
#pragma once

#include <functional>
#include <memory>

#include "core/base/error.h"
#include "core/base/turn.h"
#include "core/ranks/transport.h"

namespace mini {

class Watchdog;

class Ranks {
 public:
  // One rank. With `collective` it still takes the path of several, with nobody to talk to.
  explicit Ranks(bool collective = false);

  // Joins the job that mpirun or srun started. The process ends with rank-mismatch if it ever goes
  // this long without a beat().
  static std::unique_ptr<Ranks> join(double timeout_seconds);
  static bool launched();  // this process is part of such a job
  static Ranks& alone();

  ~Ranks();

  int rank() const { return transport_ ? transport_->rank : 0; }
  int size() const { return transport_ ? transport_->size : 1; }
  bool leads() const { return rank() == 0; }
  int local_rank() const { return local_rank_; }  // among those on this host
  int neighbours() const { return neighbours_; }  // on this host, with this one
  Turn turn() const { return {rank(), size()}; }
  bool collective() const { return collective_; }

  void beat();

  // Every rank must make each of the following calls, and in the same order.
  void sum(std::span<float> values);
  void sum(std::span<double> values);
  std::vector<std::string> gather(const std::string& own);  // everyone's, by rank

  // Of the errors that the ranks bring, the one that started it all, with the name of its rank.
  std::optional<Error> agree(const std::optional<Error>& own);

  // If `work` throws on any rank, every rank throws the same error.
  void together(const std::function<void()>& work);

  void finish();

 private:
  void exchange(const std::function<void()>& call);

  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Watchdog> watchdog_;
  bool collective_;
  std::vector<std::string> hosts_;
  int local_rank_ = 0;
  int neighbours_ = 1;
};

// What a rank throws when it stops for another's sake. Ranks::agree() replaces it.
Report fault_of_another_rank();

}  // namespace mini
