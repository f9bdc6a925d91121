// The kernels behind debug mode's checks.
#include <span>

#include "core/plan/probe.h"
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
  int64_t red_zone;
  Findings* result;
  int64_t first_piece;

  int64_t terms() const {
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
    const uint32_t exponents = type == Type::f32    ? 0x7f800000
                               : type == Type::bf16 ? 0x7f807f80
                               : type == Type::fp16 ? 0x7c007c00
                                                    : 0;
    const uint32_t units = type == Type::fp16 ? 0x04000400 : 0x00800080;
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
        carries |= ((a & exponents) + units) | ((b & exponents) + units);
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

  MINI_KERNEL uint64_t damage(int64_t byte) const {
    if (byte >= 2 * red_zone) return Findings::kNone;
    return bytes[byte - red_zone + (byte < red_zone ? 0 : size)] == kRedZoneByte ? Findings::kNone
                                                                                 : byte;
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
    const float x = type == Type::fp16 ? float{bits_as<Fp16>(static_cast<uint16_t>(bits >> 16))}
                                       : bits_as<float>(bits);
    if (is_finite(x)) return;
    const uint64_t position = order(offset);
    if (poisoned) {
      found.poison = lesser(found.poison, position);
    } else if (is_nan(x)) {
      found.nan = lesser(found.nan, position);
    } else {
      found.infinity = lesser(found.infinity, 2 * position + (x < 0 ? 1 : 0));
    }
  }
};

MINI_KERNEL void atomic_add(uint64_t* word, uint64_t value) {  // NOLINT(*-non-const-parameter)
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(word), value);
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

// Tensors of any sizes are cut into equal pieces, and a block takes one. The last piece comes
// first, since what a step wrote last is still in the cache.
struct ProbeSeveral {
  static constexpr int64_t kZoneTerms = 2 * kAlignment;

  Several<Probe> all;
  int64_t pieces;
  int64_t data_terms;  // in a piece; those of the red zones follow
  int64_t* reached;
  int64_t stamp;

  MINI_KERNEL const Probe& owner(int64_t piece) const {
    int item = all.count - 1;
    while (all.items[item].first_piece > piece) --item;
    return all.items[item];
  }
  MINI_KERNEL Findings operator()(int64_t output, int64_t term) const {
    const Probe probe = owner(pieces - 1 - output);
    const int64_t piece = pieces - 1 - output - probe.first_piece;
    if (term < data_terms) return probe(piece * data_terms + term);
    return {.damage = piece == 0 ? probe.damage(term - data_terms) : Findings::kNone};
  }
  MINI_KERNEL void finish(int64_t output, const Findings& found) const {
    Findings& result = *owner(pieces - 1 - output).result;
    atomic_add(&result.hash, found.hash);
    if (found.damage != Findings::kNone) atomic_min(&result.damage, found.damage);
    if (found.poison != Findings::kNone) atomic_min(&result.poison, found.poison);
    if (found.nan != Findings::kNone) atomic_min(&result.nan, found.nan);
    if (found.infinity != Findings::kNone) atomic_min(&result.infinity, found.infinity);
    if (output == 0) *reached = stamp;
  }
};

void probe(Run& r) {
  constexpr int64_t kEnoughPieces = 1024;
  constexpr int64_t kMostRounds = 16;  // of a block, in one piece
  const auto& probing = r.context().constants<Probing>();
  const std::vector<Tensor>& tensors = r.context().tensors;
  std::vector<Probe> all;
  for (size_t i = 0; i < probing.scopes.size(); ++i) {
    const Format& format = tensors[i].format();
    const auto [red_zone, contents] = probing.scopes[i];
    all.push_back({static_cast<const uint8_t*>(tensors[i].raw()), format.bytes(),
                   contents ? format.bytes() : 0, format.type, CaffeOrder(format), red_zone,
                   tensors.back().data<Findings>() + i});
  }
  in_groups(all, [&](Several<Probe> group) {
    const std::span items(group.items, group.count);
    int64_t most = 1;
    for (const Probe& item : items) most = std::max(most, item.terms());
    const int64_t rounds =
        std::clamp<int64_t>(most / (kEnoughPieces * Probe::kApart), 1, kMostRounds);
    const int64_t terms = std::min(most, rounds * Probe::kApart);
    int64_t pieces = 0;
    for (Probe& item : items) {
      item.first_piece = pieces;
      pieces += std::max<int64_t>(ceil_div(item.terms(), terms), 1);
    }
    r.reduce(pieces, terms + ProbeSeveral::kZoneTerms,
             ProbeSeveral{group, pieces, terms, probing.reached, probing.stamp});
  });
}
MINI_REGISTER_OP("probe", probe);

}  // namespace
}  // namespace mini
