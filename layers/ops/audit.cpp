// The kernels behind the audit.
#include "core/plan/audit_ops.h"
#include "layers/built_in.h"

namespace mini::audit {
namespace {

using detail::AnyReals;

struct Compare {
  AnyReals a, b;
  Tolerance tolerance;
  Comparison* result;

  MINI_KERNEL Comparison operator()(int64_t /*output*/, int64_t i) const {
    const float x = a.load<1>(i)[0];
    const float y = b.load<1>(i)[0];
    Comparison c;
    c.nans = is_nan(x) ? 1 : 0;
    c.hash = mix(static_cast<uint64_t>(i) << 32 | (is_nan(x) || x == 0 ? 0 : bits_as<uint32_t>(x)));
    if (is_finite(x) && is_finite(y)) {
      c.squared_gap = (double{x} - y) * (double{x} - y);
      c.squared_size = double{y} * y;
    }
    if (!Tolerance::same(x, y)) c.first_unequal = i;
    if (tolerance.holds(x, y)) return c;
    c.first_beyond = i;
    c.beyond = 1;
    c.beyond_nonzero = y != 0 ? 1 : 0;
    return c;
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Comparison& total) const { *result = total; }
};

void compare(Run& r) {
  r.reduce(1, r.bottom(0).count(),
           Compare{AnyReals(r.bottom(0)), AnyReals(r.bottom(1)), r.context().constants<Tolerance>(),
                   r.top(0).data<Comparison>()});
}
MINI_REGISTER_OP("compare", compare);

struct Least {
  int64_t value = kNoOffset;
  MINI_KERNEL friend Least operator+(Least x, Least y) { return {lesser(x.value, y.value)}; }
};

// A term is 16 aligned bytes.
struct FirstChange {
  using Words = detail::Stored<uint64_t, 2>;
  static constexpr int64_t kBytes = sizeof(Words);

  const uint8_t* a;
  const uint8_t* b;
  ByteRange range;
  int64_t* result;

  MINI_KERNEL Least operator()(int64_t /*output*/, int64_t term) const {
    const int64_t start = (range.first / kBytes + term) * kBytes;
    const Words x = *reinterpret_cast<const Words*>(a + start);
    const Words y = *reinterpret_cast<const Words*>(b + start);
    if (x.lanes[0] == y.lanes[0] && x.lanes[1] == y.lanes[1]) return {};
    for (int64_t i = greater(start, range.first); i < lesser(start + kBytes, range.end); ++i) {
      if (a[i] != b[i]) return {i};
    }
    return {};
  }
  MINI_KERNEL void finish(int64_t /*output*/, Least total) const { *result = total.value; }
};

void first_change(Run& r) {
  const auto range = r.context().constants<ByteRange>();
  r.reduce(1, ceil_div(range.end, FirstChange::kBytes) - range.first / FirstChange::kBytes,
           FirstChange{r.bottom(0).data<uint8_t>(), r.bottom(1).data<uint8_t>(), range,
                       r.top(0).data<int64_t>()});
}
MINI_REGISTER_OP("first_change", first_change);

struct Dots {
  AnyReals a, b;
  int64_t count;
  Dot* results;

  MINI_KERNEL Dot operator()(int64_t bucket, int64_t term) const {
    const int64_t i = term * kDotBuckets + bucket;
    if (i >= count) return {};
    const float x = a.load<1>(i)[0];
    const float y = b.load<1>(i)[0];
    if (!is_finite(y) && !is_nan(y)) return {};  // an infinity may be meant, as in a mask
    const double product = double{x} * y;
    return {product, product * product, double{x} * x};
  }
  MINI_KERNEL void finish(int64_t bucket, const Dot& total) const { results[bucket] = total; }
};

void dots(Run& r) {
  const int64_t count = r.bottom(0).count();
  r.reduce(kDotBuckets, ceil_div(count, kDotBuckets),
           Dots{AnyReals(r.bottom(0)), AnyReals(r.bottom(1)), count, r.top(0).data<Dot>()},
           Adjacent::outputs);
}
MINI_REGISTER_OP("dots", dots);

struct Nudged {
  Nudge nudge;

  MINI_KERNEL float operator()(Offset offset, float x, float gradient) const {
    const int64_t i = offset.value;
    if (i < nudge.first || i >= nudge.end || (nudge.keeps_integers && x == truncf(x))) return x;
    const bool against = nudge.sign == Nudge::Sign::random   ? nudge.random.uniform(i) < 0.5F
                         : nudge.sign == Nudge::Sign::uphill ? (gradient < 0) != (x < 0)
                                                             : false;
    const float share = nudge.step * nudge.share(i);
    return (x == 0 ? nudge.in_place_of_zero : x) * (against ? 1 - share : 1 + share);
  }
};

void nudge(Run& r) {
  r.map(r.top(0), Nudged{r.context().constants<Nudge>()}, r.bottom(0),
        r.bottom(r.count(Role::bottom) - 1));
}
MINI_REGISTER_OP("nudge", nudge);

}  // namespace
}  // namespace mini::audit
