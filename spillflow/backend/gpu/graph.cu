// Folds runs of values, and counts numbers. graph.py defines LANES and NO_MINIMUM.

struct Sum {
  typedef double Value;
  static __device__ Value identity() { return 0.0; }
  static __device__ Value of(Value a, Value b) { return a + b; }
};

struct Min {
  typedef int Value;
  static __device__ Value identity() { return NO_MINIMUM; }
  static __device__ Value of(Value a, Value b) { return a < b ? a : b; }
};

// LANES neighbouring threads share a run. There are no atomics, so the order of a sum depends on
// nothing but the run. Threads past the last run stay, since the shuffle needs the whole warp.
template <typename Fold>
__device__ void fold(const int* __restrict__ offsets, long long runs,
                     const typename Fold::Value* __restrict__ values,
                     const int* __restrict__ positions, typename Fold::Value* results) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long run = thread / LANES;
  const int lane = thread % LANES;
  typename Fold::Value result = Fold::identity();
  if (run < runs) {
    const long long stop = offsets[run + 1];
#pragma unroll 4
    for (long long i = (long long)offsets[run] + lane; i < stop; i += LANES) {
      result = Fold::of(result, values[positions ? positions[i] : i]);
    }
  }
  for (int gap = LANES / 2; gap > 0; gap /= 2) {
    result = Fold::of(result, __shfl_down_sync(0xffffffffu, result, gap, LANES));
  }
  if (run < runs && lane == 0) results[run] = result;
}

extern "C" __global__ void fold_sum(const int* offsets, long long runs, const double* values,
                                    const int* positions, double* results) {
  fold<Sum>(offsets, runs, values, positions, results);
}

extern "C" __global__ void fold_min(const int* offsets, long long runs, const int* values,
                                    const int* positions, int* results) {
  fold<Min>(offsets, runs, values, positions, results);
}

extern "C" __global__ void tally(const int* positions, long long count, int* counts) {
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(counts + positions[i], 1);
}
