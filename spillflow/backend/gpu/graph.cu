// Folds runs of values, and counts numbers.

#define MOST_THREADS 1024
#define WARP 32
#define ALL_LANES 0xFFFFFFFFu
#define LONG_RUN 8
#define LOADS 8
#define NO_MINIMUM 0x7FFFFFFF

extern __shared__ double shared_memory[];

template <typename Float>
struct Sum {
  typedef Float Value;
  typedef double Result;
  static __device__ Value identity() { return 0; }
  static __device__ Value of(Value a, Value b) { return a + b; }
};

struct Min {
  typedef int Value;
  typedef int Result;
  static __device__ Value identity() { return NO_MINIMUM; }
  static __device__ Value of(Value a, Value b) { return a < b ? a : b; }
};

// Reading values at random is bound by the requests that the L2 cache can take, and the other
// values push even the most wanted ones out of L1. So the first `kept` lie in shared memory.
template <typename Fold>
struct Items {
  typedef typename Fold::Value Value;
  const Value* __restrict__ values;
  const int* __restrict__ positions;
  int kept;

  __device__ void keep() const {
    for (int i = threadIdx.x; i < kept; i += blockDim.x) ((Value*)shared_memory)[i] = values[i];
  }

  __device__ Value at(int position) const {
    if (position >= kept) return __ldg(values + position);
    return position < 0 ? Fold::identity() : ((Value*)shared_memory)[position];
  }

  // Folds every `step`-th item from `start` on, with several loads under way at once.
  __device__ Value fold(unsigned start, unsigned stop, unsigned step) const {
    Value result = Fold::identity(), fetched[LOADS];
    for (unsigned base = start; base < stop; base += LOADS * step) {
      int wanted[LOADS];
#pragma unroll
      for (int k = 0; k < LOADS; ++k) {
        const unsigned i = base + k * step;
        // Positions are read once, and should not push the values out of the cache.
        wanted[k] = i >= stop ? -1 : positions ? __ldcs(positions + i) : (int)i;
      }
#pragma unroll
      for (int k = 0; k < LOADS; ++k) fetched[k] = at(wanted[k]);
#pragma unroll
      for (int k = 0; k < LOADS; ++k) result = Fold::of(result, fetched[k]);
    }
    return result;
  }
};

// Each thread of a warp has one run, and folds it alone if it is short. Then the warp folds each
// long one together. Either way a sum depends on nothing but the run.
template <typename Fold>
__device__ typename Fold::Value fold_run(const Items<Fold>& items, unsigned start, unsigned stop) {
  const unsigned lane = threadIdx.x % WARP;
  const bool is_long = stop - start >= LONG_RUN;
  typename Fold::Value result = items.fold(start, is_long ? start : stop, 1);
  for (unsigned left = __ballot_sync(ALL_LANES, is_long); left; left &= left - 1) {
    const unsigned owner = __ffs(left) - 1;
    const unsigned from = __shfl_sync(ALL_LANES, start, owner) + lane;
    typename Fold::Value part = items.fold(from, __shfl_sync(ALL_LANES, stop, owner), WARP);
#pragma unroll
    for (int gap = WARP / 2; gap; gap /= 2)
      part = Fold::of(part, __shfl_xor_sync(ALL_LANES, part, gap));
    if (lane == owner) result = part;
  }
  return result;
}

// Batches of a warp's runs are dealt out to the blocks, and a warp takes its block's next one as
// soon as it is free. Threads past the last run stay, to help.
template <typename Fold>
__device__ void fold(const int* __restrict__ offsets, long long runs, const Items<Fold> items,
                     typename Fold::Result* results) {
  __shared__ unsigned turns;
  if (threadIdx.x == 0) turns = 0;
  items.keep();
  __syncthreads();
  const unsigned lane = threadIdx.x % WARP;
  for (;;) {
    const long long turn = __shfl_sync(ALL_LANES, lane == 0 ? atomicAdd(&turns, 1) : 0, 0);
    const long long first = (turn * gridDim.x + blockIdx.x) * WARP, run = first + lane;
    if (first >= runs) return;
    const typename Fold::Value result =
        fold_run(items, offsets[min(run, runs)], offsets[min(run + 1, runs)]);
    if (run < runs) results[run] = result;
  }
}

#define FOLD(name, Fold)                                                                     \
  extern "C" __global__ void __launch_bounds__(MOST_THREADS)                                 \
      name(const int* offsets, long long runs, const Fold::Value* values,                    \
           const int* positions, int kept, Fold::Result* results) {                          \
    fold(offsets, runs, Items<Fold>{values, positions, kept}, results);                      \
  }

FOLD(fold_sum, Sum<double>)
FOLD(fold_sum_float32, Sum<float>)
FOLD(fold_min, Min)

extern "C" __global__ void tally(const int* positions, long long count, int* counts) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(counts + positions[i], 1);
}
