// Copies many stretches of many columns in one launch. ../segments.py mirrors the constants.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define LANES 256
#define CHUNK (16 * LANES)

// The other kinds are the widths of plain values.
enum Kind { OFFSETS = -1, BITS = -2 };

// A segment is cut into chunks of elements, and LANES threads take each chunk.
struct Segment {
  i64 first_chunk, kind, count;
  void* target;
  const void* source;
  i64 from, to;  // the first bits, or the first offsets, in the source and in the target
  int* nulls;
};

template <typename T>
__device__ void copy(const Segment& s, i64 first, i64 stop) {
  for (i64 i = first; i < stop; i += LANES) ((T*)s.target)[i] = ((const T*)s.source)[i];
}

__device__ void rebase(const Segment& s, i64 first, i64 stop) {
  for (i64 i = first; i < stop; i += LANES) {
    ((int*)s.target)[i] = (int)(((const int*)s.source)[i] - s.from + s.to);
  }
}

// Each 32 bits start at a multiple of 32 in the target, whose end words other segments share.
// Without a source all are valid.
__device__ void copy_bits(const Segment& s, i64 first, i64 stop) {
  const u32* source = (const u32*)s.source;
  int nulls = 0;
  for (i64 i = first; i < stop; i += LANES) {
    const i64 word = (s.to >> 5) + i, end = s.to + s.count;
    const i64 low = i ? word * 32 : s.to, high = end < word * 32 + 32 ? end : word * 32 + 32;
    const i64 size = high - low, at = s.from + low - s.to;
    const u64 all = (1ull << size) - 1;
    u64 bits = all;
    if (source != nullptr) {
      const u64 above = (at & 31) + size > 32 ? source[(at >> 5) + 1] : 0;
      bits &= (above << 32 | source[at >> 5]) >> (at & 31);
    }
    nulls += (int)size - __popcll(bits);
    atomicAnd((u32*)s.target + word, ~(u32)(all << (low & 31)));
    atomicOr((u32*)s.target + word, (u32)(bits << (low & 31)));
  }
  if (nulls) atomicAdd(s.nulls, nulls);
}

extern "C" __global__ void copy_segments(const Segment* segments, i64 count) {
  const i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x, chunk = thread / LANES;
  i64 low = 0, high = count;
  while (high - low > 1) {
    const i64 middle = (low + high) / 2;
    if (segments[middle].first_chunk <= chunk) low = middle;
    else high = middle;
  }
  const Segment s = segments[low];
  const i64 elements = s.kind == BITS ? ((s.to & 31) + s.count + 31) / 32 : s.count;
  const i64 start = (chunk - s.first_chunk) * CHUNK, first = start + thread % LANES;
  const i64 stop = elements < start + CHUNK ? elements : start + CHUNK;
  switch (s.kind) {
    case OFFSETS: rebase(s, first, stop); break;
    case BITS: copy_bits(s, first, stop); break;
    case 1: copy<u8>(s, first, stop); break;
    case 2: copy<unsigned short>(s, first, stop); break;
    case 4: copy<u32>(s, first, stop); break;
    default: copy<u64>(s, first, stop);
  }
}

extern "C" __global__ void read_offsets(const int* const* addresses, i64 count, int* values) {
  const i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = *addresses[i];
}
