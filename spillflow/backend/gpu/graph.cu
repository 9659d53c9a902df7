// Folds runs of values, and counts numbers.

#define WARP 32
#define ALL_LANES 0xFFFFFFFFu
#define LONG_RUN 32
#define LOADS 4
#define NO_MINIMUM 0x7FFFFFFF

template <typename Float>
struct Sum {
  typedef Float Value;
  static __device__ Value identity() { return 0; }
  static __device__ Value of(Value a, Value b) { return a + b; }
};

struct Min {
  typedef int Value;
  static __device__ Value identity() { return NO_MINIMUM; }
  static __device__ Value of(Value a, Value b) { return a < b ? a : b; }
};

// Folds every `step`-th value from `start` on, with several loads under way at once.
template <typename Fold>
__device__ typename Fold::Value fold_every(unsigned step, unsigned start, unsigned stop,
                                           const typename Fold::Value* __restrict__ values,
                                           const int* __restrict__ positions) {
  typename Fold::Value result = Fold::identity(), fetched[LOADS];
  for (unsigned base = start; base < stop; base += LOADS * step) {
    int wanted[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; ++k) {
      const unsigned i = base + k * step;
      // Positions are read once, and should not push the values out of the cache.
      wanted[k] = i >= stop ? -1 : positions ? __ldcs(positions + i) : (int)i;
    }
#pragma unroll
    for (int k = 0; k < LOADS; ++k) fetched[k] = wanted[k] < 0 ? Fold::identity() : values[wanted[k]];
#pragma unroll
    for (int k = 0; k < LOADS; ++k) result = Fold::of(result, fetched[k]);
  }
  return result;
}

// Each thread has one run, and folds it alone if it is short. Then the warp folds each long one
// together. Either way a sum depends on nothing but the run. Threads past the last run stay, to help.
template <typename Fold, typename Result>
__device__ void fold(const int* __restrict__ offsets, long long runs,
                     const typename Fold::Value* __restrict__ values,
                     const int* __restrict__ positions, Result* results) {
  typedef typename Fold::Value Value;
  const unsigned lane = threadIdx.x % WARP;
  const long long run = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned start = offsets[run < runs ? run : runs];
  const unsigned stop = offsets[run < runs ? run + 1 : runs];
  const bool is_long = stop - start >= LONG_RUN;
  Value result = fold_every<Fold>(1, start, is_long ? start : stop, values, positions);
  for (unsigned left = __ballot_sync(ALL_LANES, is_long); left; left &= left - 1) {
    const unsigned owner = __ffs(left) - 1;
    Value part = fold_every<Fold>(WARP, __shfl_sync(ALL_LANES, start, owner) + lane,
                                  __shfl_sync(ALL_LANES, stop, owner), values, positions);
#pragma unroll
    for (int gap = WARP / 2; gap; gap /= 2) part = Fold::of(part, __shfl_xor_sync(ALL_LANES, part, gap));
    if (lane == owner) result = part;
  }
  if (run < runs) results[run] = result;
}

extern "C" __global__ void fold_sum(const int* offsets, long long runs, const double* values,
                                    const int* positions, double* results) {
  fold<Sum<double> >(offsets, runs, values, positions, results);
}

extern "C" __global__ void fold_sum_float32(const int* offsets, long long runs, const float* values,
                                            const int* positions, double* results) {
  fold<Sum<float> >(offsets, runs, values, positions, results);
}

extern "C" __global__ void fold_min(const int* offsets, long long runs, const int* values,
                                    const int* positions, int* results) {
  fold<Min>(offsets, runs, values, positions, results);
}

extern "C" __global__ void tally(const int* positions, long long count, int* counts) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(counts + positions[i], 1);
}
