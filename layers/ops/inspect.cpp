// The kernels behind debug mode's checks.
#include "core/check/probe.h"
#include "layers/built_in.h"

namespace mini {
namespace {

constexpr int kWords = 4;  // 16 bytes
using Words = detail::Stored<uint32_t, kWords>;
constexpr uint32_t kPoisonWord = uint32_t{kPoison} << 16 | kPoison;

// A launch costs as much as reading 8 MB, so a step's tensors share launches, as their argument.
template <class Item>
struct Several {
  static constexpr int kMost = 24;

  Item items[kMost];
  int count;
};

// Calls launch(several, bytes of their largest) over the items. Each gets an equal share of a
// launch's blocks, so small and large ones go apart.
template <class Item, class Launch>
void in_groups(const std::vector<Item>& all, const Launch& launch) {
  constexpr int64_t kLarge = 256 << 10;
  for (const bool large : {false, true}) {
    Several<Item> group{};
    int64_t most = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      if ((all[i].count > kLarge) == large) {
        group.items[group.count++] = all[i];
        most = std::max(most, all[i].count);
      }
      if (group.count == Several<Item>::kMost || (group.count > 0 && i + 1 == all.size())) {
        launch(group, std::exchange(most, 0));
        group.count = 0;
      }
    }
  }
}

struct Bytes {
  uint8_t* start;
  int64_t count;
};

std::vector<Bytes> bytes_of(Run& r, Role role) {
  std::vector<Bytes> all;
  for (int i = 0, count = r.count(role); i < count; ++i) {
    const Tensor& tensor = r.context().tensors[role == Role::top ? r.count(Role::bottom) + i : i];
    all.push_back({static_cast<uint8_t*>(tensor.raw()), tensor.format().bytes()});
  }
  return all;
}

struct Poison {
  static constexpr int kStores = 4;
  static constexpr int kApart = 256;

  Several<Bytes> all;

  MINI_KERNEL void operator()(int64_t item, int64_t tile, int64_t lane) const {
    auto* halves = reinterpret_cast<uint16_t*>(all.items[item].start);
    const int64_t count = all.items[item].count / 2;
    for (int j = 0; j < kStores; ++j) {
      const int64_t first = ((tile * kStores + j) * kApart + lane) * 2 * kWords;
      if (first + 2 * kWords <= count) {
        *reinterpret_cast<Words*>(halves +
                                  first) = {{kPoisonWord, kPoisonWord, kPoisonWord, kPoisonWord}};
      } else {
        for (int64_t i = first; i < count; ++i) halves[i] = kPoison;
      }
    }
  }
};

void poison(Run& r) {
  in_groups(bytes_of(r, Role::top), [&](const Several<Bytes>& group, int64_t most) {
    r.for_each({group.count, ceil_div(most, sizeof(Words) * Poison::kStores * Poison::kApart),
                Poison::kApart},
               Poison{group});
  });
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

  static int64_t terms(int64_t count) {
    return std::min(ceil_div(count, kBytes), ceil_div(count, kBytes * kLoads * kApart) * kApart);
  }

  MINI_KERNEL Findings operator()(int64_t term) const {
    const int64_t first = term / kApart * (kLoads * kApart) + term % kApart;
    if (first * kBytes >= count) return {};
    Words words[kLoads];
    if ((first + (kLoads - 1) * kApart + 1) * kBytes <= count) {
      MINI_UNROLL
      for (int j = 0; j < kLoads; ++j)
        words[j] = reinterpret_cast<const Words*>(bytes)[first + j * kApart];
    } else {
      MINI_UNROLL
      for (int j = 0; j < kLoads; ++j) words[j] = load(first + j * kApart);
    }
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
};

struct ProbeSeveral {
  Several<Probe> all;

  MINI_KERNEL Findings operator()(int64_t item, int64_t term) const {
    return Probe(all.items[item])(term);
  }
  MINI_KERNEL void finish(int64_t item, const Findings& found) const {
    *all.items[item].result = found;
  }
};

void probe(Run& r) {
  std::vector<Probe> all;
  for (const Bytes& bytes : bytes_of(r, Role::bottom)) {
    const Format& format = r.context().tensors[all.size()].format();
    all.push_back({bytes.start, bytes.count, format.type, CaffeOrder(format),
                   r.context().tensors.back().data<Findings>() + all.size()});
  }
  in_groups(all, [&](const Several<Probe>& group, int64_t most) {
    r.reduce(group.count, Probe::terms(most), ProbeSeveral{group});
  });
}
MINI_REGISTER_OP("probe", probe);

struct PaintZones {
  Several<Bytes> zones;

  MINI_KERNEL void operator()(int64_t zone, int64_t i) const {
    zones.items[zone].start[i] = kRedZoneByte;
  }
};

void paint_red_zones(Run& r) {
  in_groups(bytes_of(r, Role::top), [&](const Several<Bytes>& zones, int64_t bytes) {
    r.for_each({zones.count, bytes}, PaintZones{zones});
  });
}
MINI_REGISTER_OP("paint_red_zones", paint_red_zones);

// Finds the first damaged byte, counted through all the zones.
struct CheckZones {
  static constexpr int kRun = 16;

  Several<Bytes> zones;
  int64_t first_zone;
  Findings* result;

  MINI_KERNEL Findings operator()(int64_t /*output*/, int64_t run) const {
    const uint8_t* bytes = zones.items[run * kRun / kAlignment].start + run * kRun % kAlignment;
    Findings found;
    MINI_UNROLL
    for (int k = kRun - 1; k >= 0; --k) {
      if (bytes[k] != kRedZoneByte) found.poison = first_zone * kAlignment + run * kRun + k;
    }
    return found;
  }
  MINI_KERNEL void finish(int64_t /*output*/, const Findings& found) const {
    *result = first_zone == 0 ? found : *result + found;
  }
};

void check_red_zones(Run& r) {
  int64_t first = 0;
  in_groups(bytes_of(r, Role::bottom), [&](const Several<Bytes>& zones, int64_t bytes) {
    r.reduce(1, zones.count * bytes / CheckZones::kRun,
             CheckZones{zones, first, r.top(0).data<Findings>()});
    first += zones.count;
  });
}
MINI_REGISTER_OP("check_red_zones", check_red_zones);

}  // namespace
}  // namespace mini
