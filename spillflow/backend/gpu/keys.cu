// Open-addressing hash tables over one column of keys: for finding rows, and for counting.
//
// A key is text, or up to 64 raw bits. A slot holds a row number, or -1 while it is empty, and the
// key is read back from that row: no key value has to be reserved as a marker. A table has more
// slots than keys, so a probe always ends. keys.py and counting.py mirror the structs.

typedef unsigned long long u64;
typedef long long i64;

#define ALL_LANES 0xFFFFFFFFu

// `width` is that of a value, or for text that of an offset.
struct Keys {
  const unsigned char* values;
  const void* offsets;
  const unsigned int* mask;
  int width;
  int rows;
};

__device__ inline u64 item(const void* items, int width, i64 row) {
  switch (width) {
    case 1: return ((const unsigned char*)items)[row];
    case 2: return ((const unsigned short*)items)[row];
    case 4: return ((const unsigned int*)items)[row];
    default: return ((const u64*)items)[row];
  }
}

__device__ inline bool is_null(const Keys& keys, i64 row) {
  return keys.mask != nullptr && !((keys.mask[row >> 5] >> (row & 31)) & 1);
}

// The key itself, or a hash of text.
__device__ inline u64 print_of(const Keys& keys, i64 row) {
  if (keys.offsets == nullptr) return item(keys.values, keys.width, row);
  u64 hash = 1;
  const u64 stop = item(keys.offsets, keys.width, row + 1);
  for (u64 i = item(keys.offsets, keys.width, row); i < stop; ++i) {
    hash = (hash ^ (hash >> 47) ^ keys.values[i]) * 0x9E3779B97F4A7C15ull;
  }
  return hash;
}

__device__ inline bool equal(const Keys& a, i64 in_a, const Keys& b, i64 in_b) {
  if (a.offsets == nullptr) return item(a.values, a.width, in_a) == item(b.values, b.width, in_b);
  u64 i = item(a.offsets, a.width, in_a), j = item(b.offsets, b.width, in_b);
  const u64 stop = item(a.offsets, a.width, in_a + 1);
  if (stop - i != item(b.offsets, b.width, in_b + 1) - j) return false;
  while (i < stop) {
    if (a.values[i++] != b.values[j++]) return false;
  }
  return true;
}

// There are fewer than 2**32 slots.
__device__ inline u64 first_slot(u64 print, u64 size) {
  print = (print ^ (print >> 32)) * 0x9E3779B97F4A7C15ull;
  print = (print ^ (print >> 29)) * 0xBF58476D1CE4E5B9ull;
  return (print >> 32) * size >> 32;
}

__device__ inline u64 next_slot(u64 slot, u64 size) { return slot + 1 == size ? 0 : slot + 1; }

__device__ inline i64 own_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Enters distinct keys. `slots` has one entry beyond `size`, for the null key.
extern "C" __global__ void build(const Keys keys, int* slots, u64 size) {
  const i64 row = own_index();
  if (row >= keys.rows) return;
  if (is_null(keys, row)) {
    slots[size] = (int)row;
    return;
  }
  u64 slot = first_slot(print_of(keys, row), size);
  while (atomicCAS(&slots[slot], -1, (int)row) != -1) slot = next_slot(slot, size);
}

// Writes each probe's row among `indexed` to `found`, or -1.
extern "C" __global__ void find(const Keys probes, const Keys indexed, const int* slots, u64 size,
                                int* found) {
  const i64 row = own_index();
  if (row >= probes.rows) return;
  if (is_null(probes, row)) {
    found[row] = slots[size];
    return;
  }
  u64 slot = first_slot(print_of(probes, row), size);
  while (slots[slot] >= 0 && !equal(indexed, slots[slot], probes, row)) {
    slot = next_slot(slot, size);
  }
  found[row] = slots[slot];
}

// Counting. Block (x, y) works on column y. Every number in the scratch memory starts as -1.

struct Tally {
  int row;
  int repeats;  // the count less one
};

struct Counted {
  Keys keys;
  i64* counts;
  void* distinct;  // the keys, or for text an int32 row of each
};

struct Batch {
  Tally* tables;  // one after the other, of `size` slots each
  int* totals;    // for each column, its distinct keys less one; then a cursor for each
  u64 size;
  Counted columns[16];
};

extern "C" __global__ void count(const __grid_constant__ Batch batch) {
  const Keys& keys = batch.columns[blockIdx.y].keys;
  Tally* table = batch.tables + blockIdx.y * batch.size;
  const i64 row = own_index();
  const bool present = row < keys.rows && !is_null(keys, row);
  const unsigned lanes = __ballot_sync(ALL_LANES, present);
  bool first_seen = false;
  if (present) {
    // One lane goes for all in its warp with the same key, or common keys would queue at a slot.
    const u64 print = print_of(keys, row);
    const unsigned alike = __match_any_sync(lanes, print);
    const int ahead = (int)(threadIdx.x % 32) - (__ffs(alike) - 1);
    const bool follows = ahead && equal(keys, row, keys, row - ahead);
    const unsigned followers = alike & __ballot_sync(lanes, follows);
    if (!follows) {
      u64 slot = first_slot(print, batch.size);
      for (;; slot = next_slot(slot, batch.size)) {
        int owner = *(volatile int*)&table[slot].row;
        if (owner < 0) owner = atomicCAS(&table[slot].row, -1, (int)row);
        first_seen = owner < 0;
        if (first_seen || equal(keys, owner, keys, row)) break;
      }
      atomicAdd(&table[slot].repeats, 1 + (ahead ? 0 : __popc(followers)));
    }
  }
  const int found = __syncthreads_count(first_seen);
  if (threadIdx.x == 0 && found) atomicAdd(&batch.totals[blockIdx.y], found);
}

// Copies the slots that are in use to each column's outputs, in no set order.
extern "C" __global__ void collect(const __grid_constant__ Batch batch) {
  __shared__ int next;
  const Counted& column = batch.columns[blockIdx.y];
  const u64 slot = own_index();
  Tally tally = {-1, -1};
  if (slot < batch.size) tally = batch.tables[blockIdx.y * batch.size + slot];
  const int found = __syncthreads_count(tally.row >= 0);
  if (!found) return;
  if (threadIdx.x == 0) next = atomicAdd(&batch.totals[gridDim.y + blockIdx.y], found) + 1;
  __syncthreads();
  if (tally.row < 0) return;
  const int place = atomicAdd(&next, 1);
  column.counts[place] = (i64)tally.repeats + 1;
  const Keys& keys = column.keys;
  const u64 key = keys.offsets ? tally.row : item(keys.values, keys.width, tally.row);
  switch (keys.offsets ? 4 : keys.width) {
    case 1: ((unsigned char*)column.distinct)[place] = key; break;
    case 2: ((unsigned short*)column.distinct)[place] = key; break;
    case 4: ((unsigned int*)column.distinct)[place] = key; break;
    default: ((u64*)column.distinct)[place] = key;
  }
}
