// Count, extremes, sum and squared deviations of many columns in one launch.
//
// Block (x, y) reads every gridDim.x-th stretch of column y and writes one Tally. The host merges
// each column's tallies. summary.py mirrors both structs.

typedef unsigned long long u64;
typedef long long i64;

#define THREADS 256
#define TOP_BIT 0x8000000000000000ull

struct Source {
  const void* values;
  const unsigned int* mask;
  i64 rows;
  i64 kind;
};

struct Tally {
  i64 size;
  double mean, spread;
  double total;          // of floats
  i64 upper, lower;      // of integers' upper and lower 32 bits, so that neither can overflow
  u64 lowest, highest;   // as keys whose unsigned order is the order of the values
};

// A float32. CuPy compiles with -ftz, under which a plain cast turns the smallest ones into zero.
struct Single {
  unsigned int bits;

  __device__ operator double() const {
    if (bits & 0x7F800000u) return __uint_as_float(bits);
    return (bits & 0x7FFFFFu) * (bits >> 31 ? -1.401298464324817e-45 : 1.401298464324817e-45);
  }
};

__device__ inline u64 take(Tally& tally, i64 value) {
  tally.upper += value >> 32;
  tally.lower += value & 0xFFFFFFFFll;
  return (u64)value ^ TOP_BIT;
}

__device__ inline u64 take(Tally& tally, u64 value) {
  tally.upper += (i64)(value >> 32);
  tally.lower += (i64)(value & 0xFFFFFFFFull);
  return value;
}

__device__ inline u64 take(Tally& tally, double value) {
  tally.total += value;
  u64 bits = (u64)__double_as_longlong(value);
  return bits & TOP_BIT ? ~bits : bits | TOP_BIT;
}

template <typename Stored, typename Wide>
__device__ void scan(const Source& source, Tally& tally) {
  // Distances from this thread's first value do not cancel as raw squares would.
  double origin = 0, distances = 0, squares = 0;
  i64 step = (i64)gridDim.x * THREADS;
  for (i64 row = (i64)blockIdx.x * THREADS + threadIdx.x; row < source.rows; row += step) {
    Wide value = (Wide)((const Stored*)source.values)[row];
    if (source.mask != nullptr && !((source.mask[row >> 5] >> (row & 31)) & 1)) continue;
    if (value != value) continue;
    u64 key = take(tally, value);
    if (key < tally.lowest) tally.lowest = key;
    if (key > tally.highest) tally.highest = key;
    if (tally.size++ == 0) origin = (double)value;
    double distance = (double)value - origin;
    distances += distance;
    squares += distance * distance;
  }
  if (tally.size == 0) return;
  double drift = distances / tally.size;
  tally.mean = origin + drift;
  tally.spread = squares - distances * drift;
}

__device__ inline void merge(Tally& into, const Tally& other) {
  if (other.size == 0) return;
  if (into.size == 0) {
    into = other;
    return;
  }
  double gap = other.mean - into.mean;
  double share = (double)other.size / (double)(into.size + other.size);
  into.spread += other.spread + gap * gap * into.size * share;
  into.mean += gap * share;
  into.size += other.size;
  into.total += other.total;
  into.upper += other.upper;
  into.lower += other.lower;
  if (other.lowest < into.lowest) into.lowest = other.lowest;
  if (other.highest > into.highest) into.highest = other.highest;
}

extern "C" __global__ void summarize(const Source* sources, Tally* tallies) {
  __shared__ Tally shared[THREADS];
  const Source source = sources[blockIdx.y];
  Tally tally = {0, 0.0, 0.0, 0.0, 0, 0, ~0ull, 0ull};
  switch (source.kind) {
    case 0: scan<signed char, i64>(source, tally); break;
    case 1: scan<short, i64>(source, tally); break;
    case 2: scan<int, i64>(source, tally); break;
    case 3: scan<i64, i64>(source, tally); break;
    case 4: scan<unsigned char, u64>(source, tally); break;
    case 5: scan<unsigned short, u64>(source, tally); break;
    case 6: scan<unsigned int, u64>(source, tally); break;
    case 7: scan<u64, u64>(source, tally); break;
    case 8: scan<Single, double>(source, tally); break;
    default: scan<double, double>(source, tally);
  }
  shared[threadIdx.x] = tally;
  for (unsigned int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) merge(shared[threadIdx.x], shared[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) tallies[blockIdx.y * gridDim.x + blockIdx.x] = shared[0];
}
