#include "core/ranks/transport.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

namespace mini {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error(text.data());
}

template <class T>
void sum_in_place(std::span<T> values, MPI_Datatype type) {
  constexpr size_t kLongest = 1 << 30;  // MPI counts in int
  for (size_t i = 0; i < values.size(); i += kLongest) {
    const auto count = static_cast<int>(std::min(kLongest, values.size() - i));
    check(MPI_Allreduce(MPI_IN_PLACE, values.data() + i, count, type, MPI_SUM, MPI_COMM_WORLD));
  }
}

class Mpi : public Transport {
 public:
  Mpi() {
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    check(MPI_Comm_size(MPI_COMM_WORLD, &size));
  }

  void sum(std::span<float> values) override { sum_in_place(values, MPI_FLOAT); }
  void sum(std::span<double> values) override { sum_in_place(values, MPI_DOUBLE); }

  std::vector<std::string> gather(const std::string& own) override {
    const auto length = static_cast<int>(own.size());
    std::vector<int> lengths(size);
    check(MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD));
    std::vector<int> starts(size);
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string joined(starts.back() + lengths.back(), '\0');
    check(MPI_Allgatherv(own.data(), length, MPI_CHAR, joined.data(), lengths.data(), starts.data(),
                         MPI_CHAR, MPI_COMM_WORLD));
    std::vector<std::string> all(size);
    for (int i = 0; i < size; ++i) all[i] = joined.substr(starts[i], lengths[i]);
    return all;
  }

  void finish() override {
    check(MPI_Barrier(MPI_COMM_WORLD));
    check(MPI_Finalize());
  }
};

}  // namespace
}  // namespace mini

mini::Transport* mini_open_transport() { return new mini::Mpi; }
