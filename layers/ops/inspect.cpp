// The kernel behind debug mode's checks.
#include "core/plan/probe.h"
#include "layers/built_in.h"

namespace mini {
namespace {

constexpr int kWords = 4;  // 16 bytes
using Words = detail::Stored<uint32_t, kWords>;
constexpr uint32_t kPoisonWord = uint32_t{kPoison} << 16 | kPoison;

using Act = Probing::Act;

// Its terms take a piece of the tensor in each round, until it ends.
struct Probe {
  static constexpr int kLoads = 8;
  static constexpr int kApart = 256;
  static constexpr int64_t kBytes = sizeof(Words);
  static constexpr int64_t kPiece = kBytes * kLoads * kApart;

  uint8_t* bytes;
  int64_t size;
  Probing::Scope scope;
  Type type;
  CaffeOrder order;
  Findings* result;
  int64_t first_piece, pieces;

  // Gives the term's share of the hash, and notes what else it finds in the result.
  MINI_KERNEL uint64_t operator()(int64_t piece, int64_t term) const {
    const bool borders = piece == 0 && term < scope.red_zone;
    if (scope.act <= Act::poison) {
      if (borders) bytes[term - scope.red_zone] = bytes[size + term] = kRedZoneByte;
      if (scope.act == Act::poison) poison(piece * kLoads * kApart + term);
      return 0;
    }
    const uint8_t before = borders ? bytes[term - scope.red_zone] : kRedZoneByte;
    const uint8_t after = borders ? bytes[size + term] : kRedZoneByte;
    const bool hashes = scope.act == Act::scan;
    uint64_t hash = 0;
    if (hashes || (scope.act == Act::scan_if_suspect && result->suspect != 0)) {
      for (; piece * kPiece + term * kBytes < size; piece += pieces)
        hash += scan(piece * kLoads * kApart + term);
    }
    if (before != kRedZoneByte) atomic_min(&result->damage, term);
    if (after != kRedZoneByte) atomic_min(&result->damage, scope.red_zone + term);
    return hashes ? hash : 0;
  }

  MINI_KERNEL void poison(int64_t first) const {
    MINI_UNROLL
    for (int j = 0; j < kLoads; ++j) {
      const int64_t start = (first + j * kApart) * kBytes;
      if (start + kBytes <= size) {
        *reinterpret_cast<Words*>(bytes +
                                  start) = {{kPoisonWord, kPoisonWord, kPoisonWord, kPoisonWord}};
      } else {
        for (int64_t i = start / 2; i < size / 2; ++i)
          reinterpret_cast<uint16_t*>(bytes)[i] = kPoison;
      }
    }
  }

  MINI_KERNEL uint64_t scan(int64_t first) const {
    Words words[kLoads];
    if ((first + (kLoads - 1) * kApart + 1) * kBytes <= size) {
      MINI_UNROLL
      for (int j = 0; j < kLoads; ++j)
        words[j] = reinterpret_cast<const Words*>(bytes)[first + j * kApart];
    } else {
      MINI_UNROLL
      for (int j = 0; j < kLoads; ++j) words[j] = load(first + j * kApart);
    }
    const uint32_t exponents = type == Type::f32    ? 0x7f800000
                               : type == Type::bf16 ? 0x7f807f80
                               : type == Type::fp16 ? 0x7c007c00
                                                    : 0;
    const uint32_t units = type == Type::fp16 ? 0x04000400 : 0x00800080;
    uint32_t carries = 0;  // an exponent of all ones carries into its sign bit
    uint64_t hash = 0;
    MINI_UNROLL
    for (int j = 0; j < kLoads; ++j) {
      MINI_UNROLL
      for (int k = 0; k < kWords; ++k) {
        const uint32_t place = (static_cast<uint32_t>(first) + j * kApart) * kWords + k;
        const uint32_t key = (2 * place + 1) * kHashStep;
        hash += uint64_t{words[j].lanes[k]} * key;
        carries |= (words[j].lanes[k] & exponents) + units;
      }
    }
    if (__builtin_expect((carries & 0x80008000) == 0, 1)) return hash;
    const int64_t elements = kBytes / size_of(type);
    Findings found;
    for (int j = 0; j < kLoads; ++j) {
      const int64_t start = (first + j * kApart) * elements;
      for (int64_t i = start; i < lesser(start + elements, size / size_of(type)); ++i)
        note(found, i);
    }
    atomic_min(&result->poison, found.poison);
    atomic_min(&result->nan, found.nan);
    atomic_min(&result->infinity, found.infinity);
    return hash;
  }

  MINI_KERNEL Words load(int64_t run) const {
    if ((run + 1) * kBytes <= size) return *reinterpret_cast<const Words*>(bytes + run * kBytes);
    Words words{};
    if (run * kBytes >= size) return words;
    MINI_UNROLL
    for (int k = 0; k < kBytes; ++k) {
      if (run * kBytes + k < size)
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

static_assert(Probe::kApart >= kAlignment, "a piece has a term for each byte of a red zone");

MINI_KERNEL void atomic_add(uint64_t* word, uint64_t value) {  // NOLINT(*-non-const-parameter)
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(word), value);
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

// A launch costs as much as reading 8 MB, so tensors share launches, as their argument. They are
// cut into equal pieces. The last piece comes first, since what a step wrote last is still in the
// cache.
struct ProbeSeveral {
  static constexpr int kMost = 24;

  Probe items[kMost];
  int count;
  int64_t pieces;
  int64_t* reached;
  int64_t stamp;

  MINI_KERNEL const Probe& owner(int64_t piece) const {
    int item = count - 1;
    while (items[item].first_piece > piece) --item;
    return items[item];
  }
  MINI_KERNEL uint64_t operator()(int64_t output, int64_t term) const {
    if (output == 0 && term == 0) *reached = stamp;
    const Probe& probe = owner(pieces - 1 - output);
    return probe(pieces - 1 - output - probe.first_piece, term);
  }
  MINI_KERNEL void finish(int64_t output, uint64_t hash) const {
    if (hash != 0) atomic_add(&owner(pieces - 1 - output).result->hash, hash);
  }
};

int64_t pieces_for(Act act, int64_t bytes) {
  constexpr int64_t kOfASuspect = 64;
  const int64_t all = std::max<int64_t>(ceil_div(bytes, Probe::kPiece), 1);
  if (act == Act::scan || act == Act::poison) return all;
  return act == Act::scan_if_suspect ? std::min(all, kOfASuspect) : 1;
}

void probe(Run& r) {
  const auto& [scopes, reached, stamp] = r.context().constants<Probing>();
  const std::vector<Tensor>& tensors = r.context().tensors;
  auto* next = tensors.back().data<Findings>();
  for (size_t i = 0; i < scopes.size();) {
    ProbeSeveral group{.reached = reached, .stamp = stamp};
    for (; i < scopes.size() && group.count < ProbeSeveral::kMost; ++i) {
      const Format& format = tensors[i].format();
      const int64_t pieces = pieces_for(scopes[i].act, format.bytes());
      group.items[group.count++] = {static_cast<uint8_t*>(tensors[i].raw()),
                                    format.bytes(),
                                    scopes[i],
                                    format.type,
                                    CaffeOrder(format),
                                    scopes[i].paints() ? nullptr : next++,
                                    group.pieces,
                                    pieces};
      group.pieces += pieces;
    }
    r.reduce(group.pieces, Probe::kApart, group);
  }
}
MINI_REGISTER_OP("probe", probe);

}  // namespace
}  // namespace mini
