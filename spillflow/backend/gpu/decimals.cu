// A 128-bit number as three 64-bit limbs, worth 1, 2**32 and 2**64, which are added up apart.
//
// The lower two hold 32 bits each, so that they can take the sum of any column.

typedef unsigned long long u64;
typedef long long i64;

__device__ inline i64 own_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void split(const u64* wide, i64 rows, u64* low, u64* middle, u64* high) {
  const i64 row = own_index();
  if (row >= rows) return;
  low[row] = wide[2 * row] & 0xFFFFFFFFull;
  middle[row] = wide[2 * row] >> 32;
  high[row] = wide[2 * row + 1];
}

extern "C" __global__ void join(u64* wide, i64 rows, const u64* low, const u64* middle,
                                const u64* high) {
  const i64 row = own_index();
  if (row >= rows) return;
  const u64 carried = middle[row] + (low[row] >> 32);
  wide[2 * row] = carried << 32 | (low[row] & 0xFFFFFFFFull);
  wide[2 * row + 1] = high[row] + (carried >> 32);
}
