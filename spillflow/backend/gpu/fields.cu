// Cutting a block of delimited text into columns. fields.py mirrors the structs.

typedef unsigned long long u64;
typedef long long i64;

#define ALL_LANES 0xFFFFFFFFu
#define MOST_COLUMNS 64

__device__ inline i64 own_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

struct ByteSet {
  unsigned int bits[8];
};

// A thread takes four bytes. Both buffers are aligned, but may end within those four.
extern "C" __global__ void is_any_of(const unsigned char* data, i64 size,
                                     const __grid_constant__ ByteSet set, unsigned char* found) {
  const auto has = [&](unsigned char c) -> unsigned char { return set.bits[c >> 5] >> (c & 31) & 1; };
  const i64 word = own_index();
  if (4 * word + 4 <= size) {
    const uchar4 four = ((const uchar4*)data)[word];
    ((uchar4*)found)[word] = {has(four.x), has(four.y), has(four.z), has(four.w)};
    return;
  }
  for (i64 i = 4 * word; i < size; ++i) found[i] = has(data[i]);
}

// Block (x, y) works on column y. `sizes` has `rows + 1` numbers for each column in turn.
struct Cut {
  const unsigned char* data;
  const int* starts;
  const int* stops;
  const int* firsts;
  int rows;
  int quote;  // -1 if no field is quoted
  int keep_bare;
  int keep_quoted;
  int indices[MOST_COLUMNS];
};

struct Text {
  int start;
  int size;
  bool null;
};

__device__ inline Text text_of(const Cut& cut, i64 row) {
  if (row >= cut.rows) return {0, 0, false};
  const int place = cut.firsts[row] + cut.indices[blockIdx.y];
  const int start = cut.starts[place];
  const bool quoted = cut.quote >= 0 && cut.data[start] == cut.quote;
  const int size = max(0, cut.stops[place] - start - 2 * quoted);
  return {start + quoted, size, !size && !(quoted ? cut.keep_quoted : cut.keep_bare)};
}

// Also adds up each column's bytes and nulls, in `totals`.
extern "C" __global__ void measure(const __grid_constant__ Cut cut, int* sizes, int* totals) {
  __shared__ int bytes;
  const i64 row = own_index();
  const Text text = text_of(cut, row);
  if (row <= cut.rows) sizes[blockIdx.y * (cut.rows + 1ll) + row] = text.size;
  if (threadIdx.x == 0) bytes = 0;
  const int nulls = __syncthreads_count(text.null);
  atomicAdd(&bytes, text.size);
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(&totals[2 * blockIdx.y], bytes);
    atomicAdd(&totals[2 * blockIdx.y + 1], nulls);
  }
}

struct Target {
  int* offsets;
  unsigned int* mask;
  unsigned char* chars;
};

struct Targets {
  Target columns[MOST_COLUMNS];
};

// `before` has the sum of all `sizes` ahead of each.
extern "C" __global__ void copy(const __grid_constant__ Cut cut, const int* before,
                                const __grid_constant__ Targets targets) {
  const Target& target = targets.columns[blockIdx.y];
  const i64 row = own_index();
  const Text text = text_of(cut, row);
  const unsigned valid = __ballot_sync(ALL_LANES, row < cut.rows && !text.null);
  if (row > cut.rows) return;
  if (row % 32 == 0 && row < cut.rows) target.mask[row / 32] = valid;
  before += blockIdx.y * (cut.rows + 1ll);
  const int offset = before[row] - before[0];
  target.offsets[row] = offset;
  for (int i = 0; i < text.size; ++i) target.chars[offset + i] = cut.data[text.start + i];
}

// Sets `misfit` unless every string that is not null is a plain integer within the bounds.
extern "C" __global__ void integers(const unsigned char* chars, const int* offsets,
                                    const unsigned int* mask, i64 rows, i64 lowest, i64 highest,
                                    i64* values, int* misfit) {
  const i64 row = own_index();
  if (row >= rows) return;
  i64 value = 0;
  if (mask == nullptr || (mask[row >> 5] >> (row & 31)) & 1) {
    int at = offsets[row];
    const int stop = offsets[row + 1];
    const bool negative = at < stop && chars[at] == '-';
    at += negative;
    bool plain = at < stop && stop - at <= 15 && (chars[at] != '0' || (!negative && stop - at == 1));
    for (; plain && at < stop; ++at) {
      plain = chars[at] >= '0' && chars[at] <= '9';
      value = 10 * value + (chars[at] - '0');
    }
    if (negative) value = -value;
    if (!plain || value < lowest || value > highest) *misfit = 1;
  }
  values[row] = value;
}
