// The kernels behind debug mode's checks.
#include "core/check/probe.h"
#include "layers/built_in.h"

namespace mini {
namespace {

constexpr int kWords = 4;  // 16 bytes
using Words = detail::Stored<uint32_t, kWords>;
constexpr uint32_t kPoisonWord = uint32_t{kPoison} << 16 | kPoison;

struct Poison {
  uint16_t* halves;
  int64_t count;

  MINI_KERNEL void operator()(int64_t run) const {
    const int64_t first = run * 2 * kWords;
    if (first + 2 * kWords <= count) {
      *reinterpret_cast<Words*>(halves +
                                first) = {{kPoisonWord, kPoisonWord, kPoisonWord, kPoisonWord}};
      return;
    }
    for (int64_t i = first; i < count; ++i) halves[i] = kPoison;
  }
};

void poison(Run& r) {
  for (int i = 0; i < r.count(Role::top); ++i) {
    const int64_t bytes = r.top(i).format().bytes();
    r.for_each({ceil_div(bytes, sizeof(Words))},
               Poison{static_cast<uint16_t*>(r.top(i).raw()), bytes / 2});
  }
}
MINI_REGISTER_OP("poison", poison);

struct Probe {
  const uint8_t* bytes;
  int64_t count;
  Type type;
  CaffeOrder order;
  Findings* result;

  MINI_KERNEL Findings operator()(int64_t /*output*/, int64_t run) const {
    constexpr auto kBytes = static_cast<int64_t>(sizeof(Words));
    Words words{};
    if ((run + 1) * kBytes <= count) {
      words = *reinterpret_cast<const Words*>(bytes + run * kBytes);
    } else {
      MINI_UNROLL
      for (int k = 0; k < kBytes; ++k) {
        if (run * kBytes + k < count)
          words.lanes[k / 4] |= uint32_t{bytes[run * kBytes + k]} << (8 * (k % 4));
      }
    }
    const auto pair = [&](int k) { return uint64_t{words.lanes[k]} << 32 | words.lanes[k + 1]; };
    Findings found{.hash = mix(mix(pair(0) + static_cast<uint64_t>(run)) ^ pair(2))};
    MINI_UNROLL
    for (int k = 0; k < kWords; ++k) {
      const uint32_t word = words.lanes[k];
      if (type == Type::f32) note(found, word, word == kPoisonWord, run * kWords + k);
      if (type == Type::bf16) {
        note(found, word << 16, (word & 0xffff) == kPoison, 2 * (run * kWords + k));
        note(found, word & 0xffff0000, word >> 16 == kPoison, 2 * (run * kWords + k) + 1);
      }
    }
    return found;
  }

  MINI_KERNEL void note(Findings& found, uint32_t bits, bool poisoned, int64_t offset) const {
    const auto x = bits_as<float>(bits);
    if (__builtin_expect(is_finite(x), 1)) return;
    const int64_t position = order(offset);
    if (poisoned) {
      found.poison = lesser(found.poison, position);
    } else if (is_nan(x)) {
      found.nan = lesser(found.nan, position);
    } else {
      found.infinity = lesser(found.infinity, position);
    }
  }

  MINI_KERNEL void finish(int64_t /*output*/, const Findings& found) const { *result = found; }
};

void probe(Run& r) {
  for (int i = 0; i < r.count(Role::bottom); ++i) {
    const Format format = r.bottom(i).format();
    r.reduce(1, ceil_div(format.bytes(), sizeof(Words)),
             Probe{static_cast<const uint8_t*>(r.bottom(i).raw()), format.bytes(), format.type,
                   CaffeOrder(format), r.top(0).data<Findings>() + i});
  }
}
MINI_REGISTER_OP("probe", probe);

// Up to kMost zones travel in one launch, as its argument.
struct Zones {
  static constexpr int kMost = 24;

  uint8_t* starts[kMost];
  int count;

  static Zones from(Run& r, Role role, int first) {
    Zones zones{.count = std::min(kMost, r.count(role) - first)};
    for (int i = 0; i < zones.count; ++i) zones.starts[i] = r.at({role, first + i}).data<uint8_t>();
    return zones;
  }
};

struct PaintZones {
  Zones zones;

  MINI_KERNEL void operator()(int64_t zone, int64_t i) const {
    zones.starts[zone][i] = kRedZoneByte;
  }
};

void paint_red_zones(Run& r) {
  for (int first = 0; first < r.count(Role::top); first += Zones::kMost) {
    const Zones zones = Zones::from(r, Role::top, first);
    r.for_each({zones.count, kAlignment}, PaintZones{zones});
  }
}
MINI_REGISTER_OP("paint_red_zones", paint_red_zones);

// Finds the first damaged byte, counted through all the zones.
struct CheckZones {
  Zones zones;
  int64_t first_zone;
  int64_t* result;

  MINI_KERNEL Findings operator()(int64_t /*output*/, int64_t i) const {
    const bool whole = zones.starts[i / kAlignment][i % kAlignment] == kRedZoneByte;
    return {.poison = whole ? Findings::kNone : first_zone * kAlignment + i};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Findings& found) const {
    *result = first_zone == 0 ? found.poison : lesser(*result, found.poison);
  }
};

void check_red_zones(Run& r) {
  for (int first = 0; first < r.count(Role::bottom); first += Zones::kMost) {
    const Zones zones = Zones::from(r, Role::bottom, first);
    r.reduce(1, zones.count * kAlignment,
             CheckZones{zones, first, static_cast<int64_t*>(r.top(0).raw())});
  }
}
MINI_REGISTER_OP("check_red_zones", check_red_zones);

}  // namespace
}  // namespace mini
