// The kernels behind debug mode's checks.
#include <span>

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

template <class Item, class Launch>
void in_groups(const std::vector<Item>& all, const Launch& launch) {
  for (auto first = all.begin(); first != all.end();) {
    Several<Item> group{};
    for (; first != all.end() && group.count < Several<Item>::kMost; ++first)
      group.items[group.count++] = *first;
    launch(group);
  }
}

struct Target {
  uint8_t* bytes;
  int64_t size;
  int64_t halves;  // to poison
  int64_t first_tile;
};

// The targets' tiles follow each other, and the first of each paints its red zones.
struct Poison {
  static constexpr int kStores = 4;
  static constexpr int kApart = 256;
  static constexpr int64_t kTile = int64_t{kStores} * kApart * 2 * kWords;  // in halves

  Several<Target> all;
  int64_t red_zone;

  MINI_KERNEL void operator()(int64_t tile, int64_t lane) const {
    int item = all.count - 1;
    while (all.items[item].first_tile > tile) --item;
    const Target target = all.items[item];
    tile -= target.first_tile;
    if (tile == 0 && lane < red_zone)
      target.bytes[lane - red_zone] = target.bytes[target.size + lane] = kRedZoneByte;
    auto* halves = reinterpret_cast<uint16_t*>(target.bytes);
    for (int j = 0; j < kStores; ++j) {
      const int64_t first = tile * kTile + (j * kApart + lane) * 2 * kWords;
      if (first + 2 * kWords <= target.halves) {
        *reinterpret_cast<Words*>(halves +
                                  first) = {{kPoisonWord, kPoisonWord, kPoisonWord, kPoisonWord}};
      } else {
        for (int64_t i = first; i < target.halves; ++i) halves[i] = kPoison;
      }
    }
  }
};
static_assert(Poison::kApart >= kAlignment, "a tile has a thread for each byte of a red zone");

// Poisons the tops, and paints red zones of the given size around them and the bottoms.
void poison(Run& r) {
  const int bottoms = r.count(Role::bottom);
  std::vector<Target> all;
  for (const Tensor& tensor : r.context().tensors) {
    const int64_t size = tensor.format().bytes();
    all.push_back(
        {static_cast<uint8_t*>(tensor.raw()), size, std::ssize(all) < bottoms ? 0 : size / 2});
  }
  in_groups(all, [&](Several<Target> group) {
    int64_t tiles = 0;
    for (Target& target : std::span(group.items, group.count)) {
      target.first_tile = tiles;
      tiles += std::max<int64_t>(ceil_div(target.halves, Poison::kTile), 1);
    }
    r.for_each({tiles, Poison::kApart}, Poison{group, r.context().constants<int64_t>()});
  });
}
MINI_REGISTER_OP("poison", poison);

// The hash is NH with keys that follow from the position: two multiplications for 16 bytes.
struct Probe {
  static constexpr int kLoads = 4;
  static constexpr int kApart = 256;
  static constexpr int64_t kBytes = sizeof(Words);

  const uint8_t* bytes;
  int64_t size;
  int64_t count;  // of the bytes to read: all, or none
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

  // The first damaged byte in one run of the red zones, as Findings::poison has it.
  MINI_KERNEL int64_t damage(int64_t run, int64_t red_zone) const {
    const int64_t first = run * kBytes;
    const uint8_t* zone = bytes + first - red_zone + (first < red_zone ? 0 : size);
    int k = 0;
    while (k < kBytes && zone[k] == kRedZoneByte) ++k;
    return k < kBytes ? first + k - 2 * red_zone : Findings::kNone;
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

// The terms of the red zones follow those of the data.
struct ProbeSeveral {
  Several<Probe> all;
  int64_t red_zone;
  int64_t data_terms;

  MINI_KERNEL Findings operator()(int64_t item, int64_t term) const {
    const Probe probe = all.items[item];
    if (term < data_terms) return probe(term);
    return {.poison = probe.damage(term - data_terms, red_zone)};
  }
  MINI_KERNEL void finish(int64_t item, const Findings& found) const {
    *all.items[item].result = found;
  }
};

// Each item gets an equal share of a launch's blocks, so small and large ones go apart.
void probe(Run& r) {
  constexpr int64_t kLarge = 256 << 10;
  const auto& probing = r.context().constants<Probing>();
  const std::vector<Tensor>& tensors = r.context().tensors;
  std::vector<Probe> by_size[2];
  for (size_t i = 0; i + 1 < tensors.size(); ++i) {
    const Format& format = tensors[i].format();
    const int64_t count = !probing.zones_only.empty() && probing.zones_only[i] ? 0 : format.bytes();
    by_size[count > kLarge ? 1 : 0].push_back(
        {static_cast<const uint8_t*>(tensors[i].raw()), format.bytes(), count, format.type,
         CaffeOrder(format), tensors.back().data<Findings>() + i});
  }
  for (const std::vector<Probe>& all : by_size) {
    in_groups(all, [&](const Several<Probe>& group) {
      int64_t terms = 0;
      for (const Probe& item : std::span(group.items, group.count))
        terms = std::max(terms, Probe::terms(item.count));
      r.reduce(group.count, terms + 2 * probing.red_zone / Probe::kBytes,
               ProbeSeveral{group, probing.red_zone, terms});
    });
  }
}
MINI_REGISTER_OP("probe", probe);

}  // namespace
}  // namespace mini
