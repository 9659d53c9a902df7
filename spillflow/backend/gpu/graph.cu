// Folds runs of values, and counts numbers.

#define THREADS 256
#define WARP 32
#define LOADS 8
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

// Each thread has one run. Runs differ much in length, so a warp fetches the values of all its
// runs together, a stretch at a time, and each thread then folds its own from shared memory, in
// order: a sum depends on nothing but the run. Threads past the last run stay, to help fetch.
template <typename Fold>
__device__ void fold(const int* __restrict__ offsets, long long runs,
                     const typename Fold::Value* __restrict__ values,
                     const int* __restrict__ positions, typename Fold::Value* results) {
  typedef typename Fold::Value Value;
  __shared__ Value stretches[THREADS / WARP][LOADS * WARP];
  Value* stretch = stretches[threadIdx.x / WARP];
  const unsigned lane = threadIdx.x % WARP;
  const long long run = (long long)blockIdx.x * THREADS + threadIdx.x;
  const unsigned start = offsets[run < runs ? run : runs];
  const unsigned stop = offsets[run < runs ? run + 1 : runs];
  const unsigned last = __shfl_sync(0xFFFFFFFFu, stop, WARP - 1);
  Value result = Fold::identity();
  for (unsigned base = __shfl_sync(0xFFFFFFFFu, start, 0); base < last; base += LOADS * WARP) {
    int wanted[LOADS];
    Value fetched[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; ++k) {
      const unsigned i = base + k * WARP + lane;
      // Positions are read once, and should not push the values out of the cache.
      wanted[k] = i >= last ? -1 : positions ? __ldcs(positions + i) : (int)i;
    }
#pragma unroll
    for (int k = 0; k < LOADS; ++k) fetched[k] = wanted[k] < 0 ? Value() : values[wanted[k]];
#pragma unroll
    for (int k = 0; k < LOADS; ++k) stretch[k * WARP + lane] = fetched[k];
    __syncwarp();
    const unsigned end = min(stop, base + LOADS * WARP);
#pragma unroll 4
    for (unsigned i = max(start, base); i < end; ++i) result = Fold::of(result, stretch[i - base]);
    __syncwarp();
  }
  if (run < runs) results[run] = result;
}

extern "C" __global__ void fold_sum(const int* offsets, long long runs, const double* values,
                                    const int* positions, double* results) {
  fold<Sum<double> >(offsets, runs, values, positions, results);
}

extern "C" __global__ void fold_sum_float32(const int* offsets, long long runs, const float* values,
                                            const int* positions, float* results) {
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
