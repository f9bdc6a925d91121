#include "core/device/cpu/interpreter.h"

#include <algorithm>
#include <numeric>

#include "core/device/cpu/band.h"
#include "core/formula/formula.h"

namespace mini::cpu {
namespace {

// A task is one part of the rows of a group, at some of the channels. With a window it is one part
// of all the bands, and with row sums it takes all the channels.
struct Tasks {
  explicit Tasks(const Kernel& k) : sums_rows(k.find(Verb::row_sum) != nullptr) {
    constexpr int64_t kEnough = 32;
    constexpr int64_t kLeastElements = 8192;
    const int64_t widest = k.window ? 128 : kStrip;
    width =
        std::min(round_up(ceil_div(k.channels, ceil_div(k.channels, widest)), kLanes), k.channels);
    across = sums_rows ? 1 : ceil_div(k.channels, width);
    band = k.window ? Band::height(*k.window, width) * k.window->h.to : k.rows;
    const int64_t most =
        k.window ? k.groups * ceil_div(k.rows, band) : ceil_div(k.rows * width, kLeastElements);
    parts = std::min({most, k.most_parts, ceil_div(kEnough, across * k.summed_groups())});
    count = parts * across * k.summed_groups();
  }

  bool sums_rows;
  int64_t width, across, band, parts, count;
};

class Worker {
 public:
  Worker(const Kernel& kernel, const Tasks& tasks, const StepContext& context)
      : kernel_(kernel),
        tasks_(tasks),
        context_(context),
        strips_(kernel.code, context),
        sums_(kernel.code.size()) {
    if (kernel.window) band_.emplace(kernel, context);
  }

  void run(int64_t task) {
    const int64_t first = task % tasks_.across * tasks_.width;
    const int64_t end = tasks_.sums_rows ? kernel_.channels : first + 1;
    for (int round = 0; round <= kernel_.last_round; ++round) {
      for (int64_t c = first; c < end; c += tasks_.width) {
        run_part(task / tasks_.across % tasks_.parts,
                 {.group = task / tasks_.across / tasks_.parts,
                  .channel = c,
                  .width = std::min(tasks_.width, kernel_.channels - c),
                  .round = round});
      }
    }
  }

 private:
  void run_part(int64_t part, Strip area) {
    for (size_t n = 0; n < sums_.size(); ++n) {
      const Verb verb = kernel_.code[n].verb;
      if (is_partial(verb))
        sums_[n].assign(verb == Verb::tap_sums ? band_taps() * area.width : kStrip, 0);
    }

    if (band_) {
      const int64_t bands = ceil_div(kernel_.rows, tasks_.band);
      const int64_t all = kernel_.groups * bands;
      for (int64_t i = all * part / tasks_.parts; i < all * (part + 1) / tasks_.parts; ++i)
        run_band({i / bands, area.channel, area.width, i % bands * tasks_.band});
    } else {
      area.row = kernel_.rows * part / tasks_.parts;
      area.rows = kernel_.rows * (part + 1) / tasks_.parts - area.row;
      sweep(area);
    }

    for (size_t n = 0; n < sums_.size(); ++n) {
      const Instruction& i = kernel_.code[n];
      if (is_partial(i.verb) && area.takes(i)) write_partials(i, sums_[n], part, area);
    }
  }

  int64_t band_taps() const { return kernel_.window ? kernel_.window->taps() : 0; }

  std::byte* address(const Instruction& i, int argument = 0) const {
    return static_cast<std::byte*>(context_.tensors[i.arguments[argument]].raw());
  }

  void run_band(Strip area) {
    area.rows = std::min(tasks_.band, kernel_.rows - area.row);
    band_->stage(area);
    const Instruction* tap_sums = kernel_.find(Verb::tap_sums);
    if (tap_sums != nullptr) taps_.assign(band_taps() * band_->pitch(), 0);
    sweep(area);
    if (tap_sums == nullptr) return;
    std::vector<double>& sums = sums_[tap_sums - kernel_.code.data()];
    for (int64_t c = 0; c < area.width; ++c) {
      for (int64_t tap = 0; tap < band_taps(); ++tap)
        sums[c * band_taps() + tap] += taps_[tap * band_->pitch() + c];
    }
  }

  void sweep(const Strip& area) {
    const Strips::Other other = [this](int n, const float* in, float* out, const Strip& strip) {
      carry_out(n, in, out, strip);
    };
    Strip strip = area;
    for (; strip.row < area.row + area.rows; strip.row += strip.rows) {
      strip.rows = std::min(kStrip / strip.width, area.row + area.rows - strip.row);
      strips_.run(strip, other);
    }
  }

  void carry_out(int n, const float* in, float* out, const Strip& strip) {
    const Instruction& i = kernel_.code[n];
    double* sums = sums_[n].data();
    const int64_t count = strip.count();
    switch (i.verb) {
      case Verb::sum:
        for (int64_t k = 0; k < count; ++k) sums[k] += in[k];
        return;
      case Verb::squares:
        for (int64_t k = 0; k < count; ++k) sums[k] += double{in[k]} * in[k];
        return;
      case Verb::tap_sums: return band_->add_taps(strip, in, taps_.data());
      case Verb::row_sum: return add_rows(i, in, strip);
      case Verb::total:
      case Verb::variance: return add_parts(i, out, strip);
      default: return band_->compute(i, strip, out);
    }
  }

  void add_rows(const Instruction& i, const float* in, const Strip& strip) const {
    float* out = reinterpret_cast<float*>(address(i)) + strip.group * kernel_.rows + strip.row;
    for (int64_t row = 0; row < strip.rows; ++row, in += strip.width) {
      const double before = strip.channel == 0 ? 0 : out[row];
      out[row] = static_cast<float>(std::reduce(in, in + strip.width, before, std::plus<double>()));
    }
  }

  void write_partials(const Instruction& i, std::vector<double>& sums, int64_t part,
                      const Strip& area) const {
    const int64_t each = i.verb == Verb::tap_sums ? band_taps() : 1;
    const int64_t length = area.width * each;
    for (int64_t k = std::ssize(sums) - 1; k >= length; --k) sums[k - length] += sums[k];

    std::byte* data = address(i);
    const int64_t first =
        ((part * kernel_.summed_groups() + area.group) * kernel_.channels + area.channel) * each;
    if (first == 0)
      *reinterpret_cast<int64_t*>(data) = kernel_.partials_for_each_total(i, tasks_.parts);
    data += kPartialsHeader;
    if (i.wide) {
      std::copy_n(sums.begin(), length, reinterpret_cast<double*>(data) + first);
    } else {
      std::transform(sums.begin(), sums.begin() + length, reinterpret_cast<float*>(data) + first,
                     [](double x) { return static_cast<float>(x); });
    }
  }

  void add_parts(const Instruction& i, float* out, const Strip& strip) const {
    const int64_t parts = *reinterpret_cast<const int64_t*>(address(i));
    const int64_t totals = count_of(i.dims);
    for (int64_t row = 0; row < strip.rows; ++row) {
      const int64_t first =
          (strip.group * kernel_.rows + strip.row + row) * kernel_.channels + strip.channel;
      std::array<std::array<double, kStrip>, 2> sums{};
      for (int argument = 0; argument < std::ssize(i.arguments); ++argument) {
        const auto add = [&](const auto* partials) {
          for (int64_t part = 0; part < parts; ++part) {
            for (int64_t k = 0; k < strip.width; ++k)
              sums[argument][k] += partials[part * totals + first + k];
          }
        };
        const std::byte* data = address(i, argument) + kPartialsHeader;
        i.wide ? add(reinterpret_cast<const double*>(data))
               : add(reinterpret_cast<const float*>(data));
      }
      for (int64_t k = 0; k < strip.width; ++k) {
        const double mean = sums[0][k] / static_cast<double>(i.detail);
        const double spread = sums[1][k] / static_cast<double>(i.detail) - mean * mean;
        *out++ =
            i.verb == Verb::total ? static_cast<float>(mean) : rectify(static_cast<float>(spread));
      }
    }
  }

  const Kernel& kernel_;
  const Tasks& tasks_;
  const StepContext& context_;
  Strips strips_;
  std::optional<Band> band_;
  std::vector<std::vector<double>> sums_;  // by instruction
  std::vector<float> taps_;                // of one band
};

}  // namespace

void interpret(const Kernel& kernel, const StepContext& context) {
  constexpr int64_t kLeastShared = 16384;
  const Tasks tasks(kernel);
#pragma omp parallel if (tasks.count > 1 && count_of(kernel.domain) >= kLeastShared)
  {
    Worker worker(kernel, tasks, context);
#pragma omp for schedule(static) nowait
    for (int64_t task = 0; task < tasks.count; ++task) worker.run(task);
  }
}

}  // namespace mini::cpu
