// The loops of the kernels that are written at run time. Each is given a Body, which
// formula_source.cpp writes from a kernel's instructions. A thread of it has V channels, and:
//   fix(a, group, c)                      works out what is the same in every row
//   fetch(a, group, row, c, loaded)       starts a row's loads, so that several are in flight
//   work(a, group, row, c, loaded, port)  computes and stores the row, and adds to its sums
//   each_sum(a, visit)                    shows its sums, and where they go
//   each_row_sum(a, round, visit)         shows the sums over a row that end with this round
//   report(a)                             gives debug mode the hashes of what it has stored

extern __shared__ __align__(16) char shared[];

// What passes between a loop and its body.
template <int V>
struct Port {
  float result[V], winner[V];  // of the window
  float out[2][V];             // the operands of a window, or the factor of its tap sums
};

// Lets the next kernel get ready, and waits for the one before.
__device__ inline void take_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Adds up over y, in a fixed order. Calls done(x * V + k, total), each in one thread.
template <class T, int V, class Done>
__device__ inline void add_down(const T (&mine)[V], int x, int y, int across, int down,
                                const Done& done) {
  T* all = reinterpret_cast<T*>(shared);
  const int width = across * V;
  __syncthreads();
#pragma unroll
  for (int k = 0; k < V; ++k) {
    if (y < down && x < across) all[y * width + x * V + k] = mine[k];
  }
  __syncthreads();
  for (; down > 32; down = (down + 1) / 2) {
    for (int i = threadIdx.x; i < down / 2 * width; i += blockDim.x)
      all[i] += all[i + (down + 1) / 2 * width];
    __syncthreads();
  }
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    T total = 0;
#pragma unroll 8
    for (int j = 0; j < down; ++j) total += all[j * width + i];
    done(i, total);
  }
}

template <class T>
__device__ inline T* partials(char* data) {
  return reinterpret_cast<T*>(data + 16);
}

// `line` counts the parts of all groups, and `first` is the block's first channel.
template <class Body>
__device__ inline void write_sums(const Arguments& a, Body& body, int x, int y, int across,
                                  int down, Index line, Index first) {
  body.each_sum(a, [&](auto& sums, char* data, long long count) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *reinterpret_cast<long long*>(data) = count;
    add_down(sums, x, y, across, down, [&](int i, auto total) {
      if (first + i < a.channels())
        partials<decltype(total)>(data)[line * a.channels() + first + i] = total;
    });
  });
}

// Without sums the rows go backwards: the end of what came before is still in the cache.
template <class Body, int kRows>
__device__ inline void loop_over_rows(const Arguments& a) {
  const int across = a.across();
  const int down = a.down();
  const int x = threadIdx.x % across;
  const int y = threadIdx.x / across;
  const unsigned block = Body::kSums ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const unsigned line = block / static_cast<unsigned>(a.tiles());
  const Index first = static_cast<Index>(block - line * a.tiles()) * across * Body::V;
  const Index group = line / static_cast<unsigned>(a.parts());
  const Index part = line - group * a.parts();
  const Index c = first + x * Body::V;

  take_turn();
  Body body;
  if (y < down && c < a.channels()) {
    body.fix(a, group, c);
    for (Index row = part * down * kRows + y; row < a.rows(); row += a.parts() * down * kRows) {
      typename Body::Loaded loaded[kRows];
      Port<Body::V> port;
#pragma unroll
      for (int j = 0; j < kRows; ++j)
        body.fetch(a, group, min(row + j * down, a.rows() - 1), c, loaded[j]);
#pragma unroll
      for (int j = 0; j < kRows; ++j) {
        if (row + j * down < a.rows()) body.work(a, group, row + j * down, c, loaded[j], port);
      }
    }
  }
  write_sums(a, body, x, y, across, down, part * a.groups() + group, first);
  body.report(a);
}

// A block holds whole rows in its registers, and works on them once in each round.
template <class Body, int kRows, int kAcross, int kDown>
__device__ inline void loop_over_whole_rows(const Arguments& a) {
  constexpr int kWarps = (kAcross + 31) / 32;
  // Two sets take turns, so that a round needs only one barrier.
  __shared__ float of_warps[2][Body::kRowSums][kRows][kDown * kWarps];
  const int x = threadIdx.x % kAcross;
  const int y = threadIdx.x / kAcross;
  const unsigned line = Body::kSums ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
  const Index group = line / static_cast<unsigned>(a.parts());
  const Index part = line - group * a.parts();
  const bool active = x * Body::V < a.channels();
  const Index c = active ? x * Body::V : 0;

  take_turn();
  Body body;
  body.fix(a, group, c);
  int set = 0;
  for (Index top = part * kDown * kRows; top < a.rows(); top += a.parts() * kDown * kRows) {
    const auto row = [&](int j) { return top + y + j * kDown; };
    typename Body::Loaded loaded[kRows];
    Port<Body::V> port;
#pragma unroll
    for (int j = 0; j < kRows; ++j) body.fetch(a, group, min(row(j), a.rows() - 1), c, loaded[j]);
#pragma unroll
    for (int round = 0; round <= Body::kLast; ++round) {
#pragma unroll
      for (int j = 0; j < kRows; ++j) {
        if (active && row(j) < a.rows()) body.work(a, group, row(j), c, loaded[j], port, round);
        body.each_row_sum(a, round, [&](int k, auto sum, float*) {
#pragma unroll
          for (int apart = min(kAcross, 32) / 2; apart > 0; apart /= 2)
            loaded[j].*sum += __shfl_xor_sync(~0U, loaded[j].*sum, apart);
          if (kWarps > 1 && x % 32 == 0) of_warps[set][k][j][threadIdx.x / 32] = loaded[j].*sum;
        });
      }
      if (round == Body::kLast) break;
      if (kWarps > 1) __syncthreads();
#pragma unroll
      for (int j = 0; j < kRows; ++j) {
        body.each_row_sum(a, round, [&](int k, auto sum, float* data) {
          if (kWarps > 1) loaded[j].*sum = 0;
#pragma unroll
          for (int warp = 0; kWarps > 1 && warp < kWarps; ++warp)
            loaded[j].*sum += of_warps[set][k][j][y * kWarps + warp];
          if (x == 0 && row(j) < a.rows()) data[group * a.rows() + row(j)] = loaded[j].*sum;
        });
      }
      set ^= 1;
    }
  }
  write_sums(a, body, x, y, kAcross, kDown, part * a.groups() + group, 0);
  body.report(a);
}

// The threads of one row share its channels.
template <class Body, int kPacks>
__device__ inline void loop_over_channels(const Arguments& a) {
  const int across = a.across();
  const int down = a.down();
  const int x = threadIdx.x % across;
  const int y = threadIdx.x / across;
  const Index first = static_cast<Index>(blockIdx.x) * down;
  const Index lines = a.groups() * a.rows();
  const Index group = a.groups() == 1 ? 0 : (first + y) / a.rows();
  const Index row = first + y - group * a.rows();
  const int step = across * Body::V;

  take_turn();
  Body body;
  for (Index c = x * Body::V; y < down && first + y < lines && c < a.channels();
       c += step * kPacks) {
    typename Body::Loaded loaded[kPacks];
    Port<Body::V> port;
#pragma unroll
    for (int j = 0; j < kPacks; ++j)
      body.fetch(a, group, row, min(c + j * step, a.channels() - Body::V), loaded[j]);
#pragma unroll
    for (int j = 0; j < kPacks; ++j) {
      if (c + j * step >= a.channels()) break;
      body.fix(a, group, c + j * step);
      body.work(a, group, row, c + j * step, loaded[j], port);
    }
  }
  body.each_sum(a, [&](auto& sums, char* data, long long) {
    float mine[1] = {};
#pragma unroll
    for (int k = 0; k < Body::V; ++k) mine[0] += sums[k];
    add_down(mine, y, x, down, across, [&](int i, float total) {
      if (first + i < lines) reinterpret_cast<float*>(data)[first + i] = total;
    });
  });
  body.report(a);
}

// The threads of one element share its partial sums, and the first of them does the rest. Its body
// also has parts(a), gather(a, offset) and an array of totals.
template <class Body>
__device__ inline void loop_over_parts(const Arguments& a) {
  const int across = a.across();
  const int down = a.down();
  const int x = threadIdx.x % across;
  const int y = threadIdx.x / across;
  const Index count = a.groups() * a.rows() * a.channels();
  const Index i = static_cast<Index>(blockIdx.x) * across + x;
  const Index line = i / a.channels();
  const Index group = line / a.rows();
  const Index row = line - group * a.rows();
  const Index c = i - line * a.channels();

  take_turn();
  Body body;
  typename Body::Loaded loaded;
  if (y == 0 && i < count) {
    body.fix(a, group, c);
    body.fetch(a, group, row, c, loaded);
  }
  const int parts = i < count ? body.parts(a) : 0;
#pragma unroll 4
  for (int part = y; part < parts; part += down) body.gather(a, part * count + i);

  constexpr int kTotals = sizeof(body.totals) / sizeof(double);
  double* all = reinterpret_cast<double*>(shared);
  if (down > 1)
    add_down(body.totals, x, y, across, down, [&](int k, double total) { all[k] = total; });
  __syncthreads();
  if (y > 0 || i >= count) return;
#pragma unroll
  for (int k = 0; k < kTotals; ++k)
    body.totals[k] = down > 1 ? all[x * kTotals + k] : body.totals[k];
  Port<1> port;
  body.work(a, group, row, c, loaded, port);
}

// One axis of a window. A block has kTile results along it, and a thread kPatch at a time.
template <int Kernel, int Stride, int Pad, bool Transposed, int Tile, int Patch>
struct Axis {
  static constexpr int kKernel = Kernel, kPad = Pad, kTile = Tile, kPatch = Patch;

  // Results that start at `first` need extent(count) operands, which start at shift(first) + kLow.
  static constexpr int kLow = Transposed ? -((Kernel - 1 - Pad) / Stride) : -Pad;
  __device__ static constexpr int shift(int first) {
    return Transposed ? first / Stride : first * Stride;
  }
  __device__ static constexpr int extent(int count) {
    return Transposed ? (count - 1 + Pad) / Stride - kLow + 1 : (count - 1) * Stride + Kernel;
  }

  __device__ static constexpr bool is_met(int operand) {
    return Transposed || operand % Stride < Kernel;
  }

  // Outside [0, Kernel) if the two do not meet.
  __device__ static constexpr int tap(int result, int operand) {
    return Transposed ? result + Pad - (operand + kLow) * Stride : operand - result * Stride;
  }
};

enum Reduction { kNone, kPool, kWeigh, kLargest, kRoute };

// A block computes the operands of a tile of windows into shared memory, and then each thread takes
// patches of the tile. W has the axes Vertical and Horizontal, the type T of the operands,
// kReduction, kTapSums, and the block's kChannels, kSlots and kThreads.
template <class W, class Stage, class Body>
struct Windows {
  using Y = typename W::Vertical;
  using X = typename W::Horizontal;
  using T = typename W::T;
  static constexpr int V = Body::V;
  static constexpr int kTaps = Y::kKernel * X::kKernel;
  static constexpr int kWidth = X::extent(X::kTile);
  static constexpr int kPixels = Y::extent(Y::kTile) * kWidth;
  static constexpr int kTile = kPixels * W::kChannels;
  static constexpr int kOutputs = Y::kPatch * X::kPatch;

  const Arguments& a;
  Body body;
  float weights[kTaps][V];
  float tap_sums[kTaps][V] = {};

  __device__ void stage(Index group, int top, int left, Index first) const {
    constexpr int kAcross = W::kChannels / Stage::V;
    constexpr int kDown = W::kThreads / kAcross;
    constexpr int kRounds = (kPixels + kDown - 1) / kDown;
    constexpr int kBatches = (kRounds + W::kInFlight - 1) / W::kInFlight;
    constexpr int kBatch = (kRounds + kBatches - 1) / kBatches;
    const int channel = threadIdx.x % kAcross * Stage::V;
    const Index c = first + channel;
    if (threadIdx.x >= kAcross * kDown || c >= a.channels()) return;

    Stage stage;
    stage.fix(a, group, c);
#pragma unroll 1
    for (int start = threadIdx.x / kAcross; start < kPixels; start += kBatch * kDown) {
      typename Stage::Loaded loaded[kBatch];
      int rows[kBatch];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const int pixel = start + j * kDown;
        const unsigned y = top + pixel / kWidth;
        const unsigned x = left + pixel % kWidth;
        const bool inside = pixel < kPixels && Y::is_met(pixel / kWidth) &&
                            X::is_met(pixel % kWidth) && y < a.from_height() && x < a.from_width();
        rows[j] = inside ? y * a.from_width() + x : -1;
        stage.fetch(a, group, max(rows[j], 0), c, loaded[j]);
      }
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const int pixel = start + j * kDown;
        Port<Stage::V> port;
#pragma unroll
        for (int k = 0; k < Stage::V; ++k)
          port.out[0][k] = port.out[1][k] =
              W::kReduction == kLargest ? __uint_as_float(0xff800000) : 0;
        if (rows[j] >= 0) stage.work(a, group, rows[j], c, loaded[j], port);
        if (pixel >= kPixels) break;
        put<T>(shared, pixel * W::kChannels + channel, port.out[0]);
        if (W::kReduction == kRoute)
          put<T>(shared, kTile + pixel * W::kChannels + channel, port.out[1]);
      }
    }
  }

  // Calls meet(result, tap, lane, operand, its winner) for each tap of each of the patch's results.
  template <class Meet>
  __device__ static void sweep(int corner, const Meet& meet) {
#pragma unroll
    for (int y = 0; y < Y::extent(Y::kPatch); ++y) {
#pragma unroll
      for (int x = 0; x < X::extent(X::kPatch); ++x) {
        const int at = corner + (y * kWidth + x) * W::kChannels;
        const Raw<T, V> operands = get<T, V>(shared, at);
        const Raw<T, V> winners =
            W::kReduction == kRoute ? get<T, V>(shared, kTile + at) : operands;
#pragma unroll
        for (int o = 0; o < kOutputs; ++o) {
          const int v = Y::tap(o / X::kPatch, y);
          const int h = X::tap(o % X::kPatch, x);
          if (v < 0 || v >= Y::kKernel || h < 0 || h >= X::kKernel) continue;
#pragma unroll
          for (int k = 0; k < V; ++k)
            meet(o, v * X::kKernel + h, k, lane(operands, k), lane(winners, k));
        }
      }
    }
  }

  __device__ void patch(Index group, int top, int left, int corner, Index c) {
    typename Body::Loaded loaded[kOutputs];
    Port<V> ports[kOutputs];
    const auto row = [&](int o) {
      return min(top + o / X::kPatch, static_cast<int>(a.to_height()) - 1) * a.to_width() +
             min(left + o % X::kPatch, static_cast<int>(a.to_width()) - 1);
    };
#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      body.fetch(a, group, row(o), c, loaded[o]);
#pragma unroll
      for (int k = 0; k < V; ++k) {
        ports[o].result[k] = W::kReduction == kLargest ? __uint_as_float(0xff800000) : 0;
        ports[o].winner[k] = Y::kPad * X::kKernel + X::kPad;
        ports[o].out[0][k] = 0;
      }
    }

    sweep(corner, [&](int o, int tap, int k, float operand, float winner) {
      float& result = ports[o].result[k];
      if (W::kReduction == kPool) result += operand;
      if (W::kReduction == kWeigh) result += operand * weights[tap][k];
      if (W::kReduction == kRoute && winner == tap) result += operand;
      if (W::kReduction != kLargest) return;
      if (operand > result) ports[o].winner[k] = tap;
      result = maximum(result, operand);
    });

#pragma unroll
    for (int o = 0; o < kOutputs; ++o) {
      if (top + o / X::kPatch < a.to_height() && left + o % X::kPatch < a.to_width())
        body.work(a, group, row(o), c, loaded[o], ports[o]);
    }

    if constexpr (W::kTapSums) {
      asm volatile("" ::: "memory");  // loading the operands again is cheaper than holding them
      sweep(corner, [&](int o, int tap, int k, float operand, float) {
        tap_sums[tap][k] += operand * ports[o].out[0][k];
      });
    }
  }

  __device__ void run() {
    constexpr int kAcross = W::kChannels / V;
    constexpr int kColumns = X::kTile / X::kPatch;
    const int x = threadIdx.x % kAcross;
    const int slot = threadIdx.x / kAcross;
    const unsigned part = blockIdx.x / static_cast<unsigned>(a.tiles());
    const Index first = static_cast<Index>(blockIdx.x - part * a.tiles()) * W::kChannels;
    const Index c = first + x * V;
    const bool active = slot < W::kSlots && c < a.channels();

    take_turn();
    if (active && !Body::kByGroup) body.fix(a, 0, c);
    if constexpr (W::kReduction == kWeigh) {
#pragma unroll
      for (int i = 0; i < kTaps * V; ++i)
        weights[i % kTaps][i / kTaps] = active ? body.weights(a)[c * kTaps + i] : 0;
    }

    const unsigned wide = (a.to_width() + X::kTile - 1) / X::kTile;
    const unsigned high = (a.to_height() + Y::kTile - 1) / Y::kTile;
    for (unsigned unit = part; unit < a.groups() * high * wide; unit += a.parts()) {
      const unsigned line = unit / wide;
      const unsigned group = line / high;
      const int top = (line - group * high) * Y::kTile;
      const int left = (unit - line * wide) * X::kTile;
      __syncthreads();
      stage(group, Y::shift(top) + Y::kLow, X::shift(left) + X::kLow, first);
      if (active && Body::kByGroup) body.fix(a, group, c);
      __syncthreads();
#pragma unroll 1
      for (int i = slot; active && i < Y::kTile / Y::kPatch * kColumns; i += W::kSlots) {
        const int down = i / kColumns * Y::kPatch;
        const int right = i % kColumns * X::kPatch;
        if (top + down >= a.to_height() || left + right >= a.to_width()) continue;
        patch(group, top + down, left + right,
              (Y::shift(down) * kWidth + X::shift(right)) * W::kChannels + x * V, c);
      }
    }

    write_sums(a, body, x, slot, kAcross, W::kSlots, part, first);
    if constexpr (W::kTapSums) {
      char* data = body.tap_sums(a);
      if (blockIdx.x == 0 && threadIdx.x == 0) *reinterpret_cast<long long*>(data) = a.parts();
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        add_down(tap_sums[tap], x, slot, kAcross, W::kSlots, [&](int i, float total) {
          if (first + i < a.channels())
            partials<float>(data)[(part * a.channels() + first + i) * kTaps + tap] = total;
        });
      }
    }
  }
};
