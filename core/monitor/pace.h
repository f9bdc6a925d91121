// How fast a run is going, as a person would ask it.
#pragma once

#include <cstdint>
#include <string>

namespace mini {

struct Moment {
  int64_t iteration = 0;
  double seconds = 0;
  double seconds_waited = 0;  // for records, so far
};

class Pace {
 public:
  Pace(const Moment& start, int64_t max_iter, int64_t images_per_iteration)
      : start_(start), last_(start), max_iter_(max_iter), images_(images_per_iteration) {}

  void note(const Moment& now);
  void pause(double seconds) { last_.seconds += seconds; }  // they went on something else

  // "iteration 1200 of 10000, loss 0.312, 5400 images/s, 2 min 10 s left"
  std::string line(float loss) const;

  // The share of recent time in which the device had nothing to work on, if that is worth a word.
  int percent_starved() const;

 private:
  Moment start_, last_;
  int64_t max_iter_;
  int64_t images_;
  double elapsed_ = 0;  // tests and snapshots included, since those to come will take as long

  // Sums that fade with time.
  double iterations_ = 0;
  double seconds_ = 0;
  double waited_ = 0;
};

}  // namespace mini
