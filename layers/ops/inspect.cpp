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

// The hash is NH with keys that follow from the position: two multiplications for 16 bytes.
struct Probe {
  static constexpr int kLoads = 4;
  static constexpr int kApart = 256;
  static constexpr int64_t kBytes = sizeof(Words);

  const uint8_t* bytes;
  int64_t count;
  Type type;
  CaffeOrder order;
  Findings* result;

  int64_t terms() const {
    return std::min(ceil_div(count, kBytes), ceil_div(count, kBytes * kLoads * kApart) * kApart);
  }

  MINI_KERNEL Findings operator()(int64_t /*output*/, int64_t term) const {
    const int64_t first = term / kApart * (kLoads * kApart) + term % kApart;
    Words words[kLoads];
    MINI_UNROLL
    for (int j = 0; j < kLoads; ++j) words[j] = load(first + j * kApart);
    const uint64_t key = mix(static_cast<uint64_t>(term) + 1);
    const uint32_t exponents = type == Type::f32 ? 0x7f800000 : type == Type::bf16 ? 0x7f807f80 : 0;
    uint32_t carries = 0;  // an exponent of all ones carries into its sign bit
    Findings found;
    MINI_UNROLL
    for (int j = 0; j < kLoads; ++j) {
      MINI_UNROLL
      for (int k = 0; k < kWords; k += 2) {
        const uint32_t salt = 0x9e3779b9U * static_cast<uint32_t>(j * kWords + k + 1);
        const uint32_t a = words[j].lanes[k];
        const uint32_t b = words[j].lanes[k + 1];
        found.hash += uint64_t{a + static_cast<uint32_t>(key) + salt} *
                      ((b + static_cast<uint32_t>(key >> 32)) ^ salt);
        carries |= ((a & exponents) + 0x00800080) | ((b & exponents) + 0x00800080);
      }
    }
    if (__builtin_expect((carries & 0x80008000) == 0, 1)) return found;
    const int64_t elements = kBytes / size_of(type);
    for (int j = 0; j < kLoads; ++j) {
      const int64_t start = (first + j * kApart) * elements;
      for (int64_t i = start; i < lesser(start + elements, count / size_of(type)); ++i)
        note(found, i);
    }
    return found;
  }

  MINI_KERNEL Words load(int64_t run) const {
    if ((run + 1) * kBytes <= count) return *reinterpret_cast<const Words*>(bytes + run * kBytes);
    Words words{};
    if (run * kBytes >= count) return words;
    MINI_UNROLL
    for (int k = 0; k < kBytes; ++k) {
      if (run * kBytes + k < count)
        words.lanes[k / 4] |= uint32_t{bytes[run * kBytes + k]} << (8 * (k % 4));
    }
    return words;
  }

  MINI_KERNEL void note(Findings& found, int64_t offset) const {
    const bool wide = type == Type::f32;
    const uint32_t bits = wide ? reinterpret_cast<const uint32_t*>(bytes)[offset]
                               : uint32_t{reinterpret_cast<const uint16_t*>(bytes)[offset]} << 16;
    const bool poisoned = wide ? bits == kPoisonWord : bits >> 16 == kPoison;
    const auto x = bits_as<float>(bits);
    if (is_finite(x)) return;
    const int64_t position = order(offset);
    if (poisoned) {
      found.poison = lesser(found.poison, position);
    } else if (is_nan(x)) {
      found.nan = lesser(found.nan, position);
    } else {
      found.infinity = lesser(found.infinity, 2 * position + (x < 0 ? 1 : 0));
    }
  }

  MINI_KERNEL void finish(int64_t /*output*/, const Findings& found) const { *result = found; }
};

void probe(Run& r) {
  for (int i = 0; i < r.count(Role::bottom); ++i) {
    const Format format = r.bottom(i).format();
    const Probe kernel{static_cast<const uint8_t*>(r.bottom(i).raw()), format.bytes(), format.type,
                       CaffeOrder(format), r.top(0).data<Findings>() + i};
    r.reduce(1, kernel.terms(), kernel);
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
  Findings* result;

  MINI_KERNEL Findings operator()(int64_t /*output*/, int64_t i) const {
    const bool whole = zones.starts[i / kAlignment][i % kAlignment] == kRedZoneByte;
    return {.poison = whole ? Findings::kNone : first_zone * kAlignment + i};
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Findings& found) const {
    *result = first_zone == 0 ? found : *result + found;
  }
};

void check_red_zones(Run& r) {
  for (int first = 0; first < r.count(Role::bottom); first += Zones::kMost) {
    const Zones zones = Zones::from(r, Role::bottom, first);
    r.reduce(1, zones.count * kAlignment, CheckZones{zones, first, r.top(0).data<Findings>()});
  }
}
MINI_REGISTER_OP("check_red_zones", check_red_zones);

}  // namespace
}  // namespace mini
