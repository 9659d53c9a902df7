// An open-addressing hash table from keys of up to 64 bits to their row numbers.
//
// Keys are read as raw bits, `width` bytes each. A slot holds a row number, or -1 while it is
// empty, and the key is read back from that row: no key value has to be reserved as a marker.
// The table is at most half full, so a probe always ends.

typedef unsigned long long u64;

__device__ inline u64 key_at(const void* keys, int width, long long row) {
  switch (width) {
    case 1: return ((const unsigned char*)keys)[row];
    case 2: return ((const unsigned short*)keys)[row];
    case 4: return ((const unsigned int*)keys)[row];
    default: return ((const u64*)keys)[row];
  }
}

__device__ inline bool is_null(const unsigned int* mask, long long row) {
  return mask != nullptr && !((mask[row >> 5] >> (row & 31)) & 1);
}

__device__ inline u64 first_slot(u64 key, u64 last_slot) {
  key = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15ull;
  key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9ull;
  return (key ^ (key >> 32)) & last_slot;
}

// Fills `slots`, which has last_slot + 2 entries: the extra one is for the null key.
extern "C" __global__ void build(const void* keys, const unsigned int* mask, int width,
                                 long long rows, int* slots, u64 last_slot) {
  long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  if (is_null(mask, row)) {
    slots[last_slot + 1] = (int)row;
    return;
  }
  u64 slot = first_slot(key_at(keys, width, row), last_slot);
  while (atomicCAS(&slots[slot], -1, (int)row) != -1) slot = (slot + 1) & last_slot;
}

// Writes each probe's row among `indexed` to `found`, or -1.
extern "C" __global__ void find(const void* probes, const unsigned int* mask, int width,
                                long long rows, const int* slots, u64 last_slot,
                                const void* indexed, int* found) {
  long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  if (is_null(mask, row)) {
    found[row] = slots[last_slot + 1];
    return;
  }
  u64 key = key_at(probes, width, row);
  u64 slot = first_slot(key, last_slot);
  int candidate = slots[slot];
  while (candidate >= 0 && key_at(indexed, width, candidate) != key) {
    slot = (slot + 1) & last_slot;
    candidate = slots[slot];
  }
  found[row] = candidate;
}
