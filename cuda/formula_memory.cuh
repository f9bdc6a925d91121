// Loads, stores and arithmetic for the kernels that are written at run time. NVRTC gets this text,
// and has no headers.

using u64 = unsigned long long;

struct f32 {
  static constexpr int kBits = 32;
};
struct i32 {
  static constexpr int kBits = 32;
};
struct bf16 {
  static constexpr int kBits = 16;
};
struct fp16 {
  static constexpr int kBits = 16;
};
struct u8 {
  static constexpr int kBits = 8;
};
struct bit {
  static constexpr int kBits = 1;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <int Bits>
struct WordOf {
  using Word = unsigned;
};
template <>
struct WordOf<16> {
  using Word = unsigned short;
};
template <>
struct WordOf<8> {
  using Word = unsigned char;
};

// V neighbouring elements as they lie in memory.
template <class T, int V, int Bits = (T::kBits * V + 7) / 8 * 8>
struct alignas(Bits < 128 ? Bits / 8 : 16) Raw {
  typename WordOf<Bits>::Word words[(Bits + 31) / 32];
};

// Bytes go through the low bits of 2^23, since a conversion is eight times slower than a sum.
constexpr float kByteCarrier = 8388608.0F;

__device__ inline unsigned pack(bf16, float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  const auto one = [](float x) {
    const unsigned wide = __float_as_uint(x);
    return x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  };
  return one(high) << 16 | one(low);
#endif
}

__device__ inline unsigned pack(fp16, float low, float high) {
  unsigned word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
  asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}

__device__ inline float widen(unsigned short half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}

template <class T, int V>
__device__ inline float lane(const Raw<T, V>& raw, int k) {
  const unsigned word = raw.words[k * T::kBits / 32];
  if constexpr (kSame<T, bf16>) return __uint_as_float(k % 2 == 0 ? word << 16 : word & 0xffff0000);
  if constexpr (kSame<T, fp16>) return widen(word >> k % 2 * 16);
  if constexpr (kSame<T, u8>)
    return __uint_as_float(__byte_perm(word, __float_as_uint(kByteCarrier), 0x7650 + k % 4)) -
           kByteCarrier;
  if constexpr (kSame<T, bit>) return (word & 1 << k) != 0 ? 1.0F : 0.0F;
  if constexpr (kSame<T, i32>) return static_cast<int>(word);
  return __uint_as_float(word);
}

template <class T>
__device__ inline float rounded(float x) {
  return lane(Raw<T, 2>{{pack(T{}, 0, x)}}, 1);
}

template <class T, int V, class Offset>
__device__ inline Raw<T, V> get(const char* data, Offset at) {
  if constexpr (kSame<T, bit>) {
    const unsigned char byte = data[at >> 3];
    return {{static_cast<unsigned char>(V == 8 ? byte : byte >> (at & 7))}};
  } else {
    return *reinterpret_cast<const Raw<T, V>*>(reinterpret_cast<const Raw<T, 1>*>(data) + at);
  }
}

// Gives what it has stored.
template <class T, int V, class Offset>
__device__ inline Raw<T, V> put(char* data, Offset at, const float (&values)[V]) {
  Raw<T, V> raw = {};
#pragma unroll
  for (int k = 0; k < V; ++k) {
    auto& word = raw.words[k * T::kBits / 32];
    if constexpr (T::kBits == 16) {
      if (k % 2 == 0) word = pack(T{}, values[k], values[(k + 1) % V]);
    } else if constexpr (kSame<T, u8>) {
      word |= (__float_as_uint(values[k] + kByteCarrier) & 0xff) << k % 4 * 8;
    } else if constexpr (kSame<T, bit>) {
      word |= values[k] != 0 ? 1 << k : 0;
    } else {
      word = kSame<T, i32> ? static_cast<int>(values[k]) : __float_as_uint(values[k]);
    }
  }

  if constexpr (!kSame<T, bit>) {
    *reinterpret_cast<Raw<T, V>*>(reinterpret_cast<Raw<T, 1>*>(data) + at) = raw;
  } else if constexpr (V == 8) {
    data[at >> 3] = raw.words[0];
  } else {  // other threads have the rest of the byte
    unsigned* word = reinterpret_cast<unsigned*>(data) + (at >> 5);
    atomicAnd(word, ~(((1U << V) - 1) << (at & 31)));
    atomicOr(word, static_cast<unsigned>(raw.words[0]) << (at & 31));
  }
  return raw;
}

template <class T, int V>
__device__ inline void clear(char* data, Index at, int count) {
  const float zeros[V] = {};
#pragma unroll 1
  for (int k = 0; k < count; k += V) put<T>(data, at + k, zeros);
}

// Debug mode's hash of an output, taken as it is stored. core/plan/probe.h has the formula, and the
// Findings that start with the hash and the flag.
struct Tally {
  u64 hash = 0;

  template <class T, int V>
  __device__ void add(u64* findings, Index at, const Raw<T, V>& raw) {
    constexpr int kInAWord = 32 / T::kBits;
    constexpr unsigned kExponents = kSame<T, f32>    ? 0x7f800000
                                    : kSame<T, bf16> ? 0x7f807f80
                                                     : 0x7c007c00;
    constexpr unsigned kUnits = kSame<T, fp16> ? 0x04000400 : 0x00800080;
    const auto first = static_cast<unsigned>(static_cast<u64>(at) / kInAWord);
    unsigned carries = 0;
#pragma unroll
    for (int j = 0; j * kInAWord < V; ++j) {
      const unsigned word = unsigned{raw.words[j]} << (V < kInAWord ? at % 2 * 16 : 0);
      hash += u64{word} * ((2 * (first + j) + 1) * kHashStep);
      carries |= (word & kExponents) + kUnits;
    }
    if ((carries & 0x80008000) != 0) findings[1] = 1;
  }

  // All threads of the block call this.
  __device__ void report(u64* findings) {
    __shared__ u64 warps[32];
    for (int apart = 16; apart > 0; apart /= 2) hash += __shfl_xor_sync(~0U, hash, apart);
    __syncthreads();
    warps[threadIdx.x / 32] = hash;
    __syncthreads();
    if (threadIdx.x > 0) return;
    for (int warp = 1; warp < blockDim.x / 32; ++warp) hash += warps[warp];
    atomicAdd(findings, hash);
  }
};

__device__ inline float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

__device__ inline float minimum(float a, float b) { return -maximum(-a, -b); }

// What ends in 16 bits can take the hardware's own functions.
__device__ inline float exponential(float x) {
  if (!kNarrow) return expf(x);
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

__device__ inline float logarithm(float x) { return kNarrow ? __logf(x) : logf(x); }

__device__ inline float reciprocal(float x) {
  if (!kNarrow) return 1 / x;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// These two are Random's.
__device__ inline u64 mix(u64 x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

__device__ inline float uniform(u64 key, u64 batch, u64 i) {
  constexpr u64 kStep = 0x9e3779b97f4a7c15ULL;
  const u64 stream = mix(mix(key + (batch + 1) * kStep) ^ 0x5851f42d4c957f2dULL);
  return static_cast<unsigned>(mix(stream + (i + 1) * kStep) >> 40) / 16777216.0F;
}
