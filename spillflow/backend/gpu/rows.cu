// What the CSV and JSON kernels share: finding the records of a block, and writing columns.
// ../row_parser.py mirrors the enums and structs, and tells how the two passes work.

#include "values.cu"

enum Kind { NOTHING, BOOLEAN, INTEGER, FLOAT, DECIMAL, DATE, TIMESTAMP, ZONED, TEXT, LIST, STRUCT };
enum Seen {
  MISFIT = 1, FRACTION = 2, SMALL = 4, NEGATIVE = 8, LARGE = 16, LARGE_NEGATIVE = 32,
  UNSIGNED = 64, HUGE_INTEGER = 128, STRING = 256, TRUTH = 512
};

// A column, or a part of a nested one. Node 0 is the row, and each node precedes those inside it.
struct Node {
  void* values;  // or offsets; null unless the column is being written
  u32* mask;
  u8* chars;
  u64 most_below, most_above;  // how far from zero an integer or a decimal's digits may lie
  int kind, width, scale;
  int parent, end;  // `end` is the first node that is not inside this one
  int list;         // the nearest list around it, or 0
  int name, name_size;
  int base, unused;  // `base` is where its cursors start
};

struct Report {
  int seen, nulls, base;
};

struct Block {
  const u8* data;
  const int* starts;
  const Node* nodes;
  const u8* names;
  const u64* powers;
  int* cursors;  // for each node and row: a count of its bytes of text, or of its elements
  Report* reports;  // null in the second pass
  int size, rows, count;
  int delimiter, quote, keep_bare, keep_quoted, backslashes, header_key, doubtful_quotes;
};

__device__ inline i64 own_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// One bit for each of a chunk's 64 bytes that is `byte`. `data` is aligned.
__device__ inline u64 places_of(const u8* data, i64 size, i64 chunk, int byte) {
  const u64 ones = 0x0101010101010101ULL, low = 0x7F * ones;
  u64 found = 0;
  if (64 * chunk + 64 > size) {
    for (i64 i = 64 * chunk; i < size; ++i) found |= (u64)(data[i] == byte) << (i & 63);
    return found;
  }
  for (int i = 0; i < 8; ++i) {
    const u64 word = ((const u64*)data)[8 * chunk + i] ^ (byte * ones);
    const u64 zeros = ~(((word & low) + low) | word | low) >> 7;
    found |= (zeros * 0x0102040810204080ULL >> 56) << (8 * i);
  }
  return found;
}

// The line feeds of a chunk that follow an even number of quotes. `quotes` is null if none count.
__device__ inline u64 breaks_of(const u8* data, i64 size, i64 chunk, int quote, const int* quotes) {
  const u64 feeds = places_of(data, size, chunk, '\n');
  if (!quotes) return feeds;
  u64 odd = places_of(data, size, chunk, quote);
  for (int shift = 1; shift < 64; shift *= 2) odd ^= odd << shift;
  return feeds & (quotes[chunk] & 1 ? odd : ~odd);
}

extern "C" __global__ void count_quotes(const u8* data, i64 size, i64 quote, int* counts) {
  const i64 chunk = own_index();
  if (64 * chunk < size) counts[chunk] = __popcll(places_of(data, size, chunk, quote));
}

extern "C" __global__ void count_breaks(const u8* data, i64 size, i64 quote, const int* quotes,
                                        int* counts) {
  const i64 chunk = own_index();
  if (64 * chunk < size) counts[chunk] = __popcll(breaks_of(data, size, chunk, quote, quotes));
}

// `before` has the breaks ahead of each chunk. `starts` also gets the end of the last record.
extern "C" __global__ void find_starts(const u8* data, i64 size, i64 quote, const int* quotes,
                                       const int* before, int* starts) {
  const i64 chunk = own_index();
  if (64 * chunk >= size) return;
  if (chunk == 0) starts[0] = 0;
  int row = before[chunk];
  for (u64 left = breaks_of(data, size, chunk, quote, quotes); left; left &= left - 1)
    starts[++row] = 64 * chunk + __ffsll(left);
}

extern "C" __global__ void report_bases(const int* cursors, i64 rows, i64 count, Report* reports) {
  const i64 n = own_index();
  if (n <= count) reports[n].base = cursors[n * rows];
}

// One thread's record. `at` moves from its start to `end`, where its line break begins.
struct Row {
  const Block block;
  const int index;
  const u8 *at, *end;

  __device__ Row(const Block& block, int index) : block(block), index(index) {
    at = block.data + block.starts[index];
    end = block.data + block.starts[index + 1] - 1;
    end -= end > at && end[-1] == '\r';
    if (index == block.rows - 1 && block.starts[block.rows] != block.size) see(0, MISFIT);
  }

  __device__ int& cursor(int n) const { return block.cursors[(i64)n * block.rows + index]; }
  __device__ int offset(int n) const { return cursor(n) - block.nodes[n].base; }
  __device__ int slot(const Node& node) const { return node.list ? offset(node.list) : index; }

  __device__ void see(int n, int flag) const {
    if (block.reports && !(*(volatile int*)&block.reports[n].seen & flag))
      atomicOr(&block.reports[n].seen, flag);
  }

  // Ends a value of node `n`. Text and lists reach up to their cursor; other kinds are `bits`.
  __device__ void put(int n, u64 bits = 0, bool valid = true) const {
    const Node& node = block.nodes[n];
    if (block.reports) {
      if (!valid) atomicAdd(&block.reports[n].nulls, 1);
      return;
    }
    const i64 i = slot(node);
    if (node.mask && valid) atomicOr(&node.mask[i / 32], 1u << (i % 32));
    if (node.mask && !valid) atomicAnd(&node.mask[i / 32], ~(1u << (i % 32)));
    if (!node.values) return;
    if (node.kind == TEXT || node.kind == LIST) {
      if (i == 0) ((int*)node.values)[0] = 0;
      ((int*)node.values)[i + 1] = offset(n);
    } else if (node.width == 1) {
      ((u8*)node.values)[i] = bits;
    } else if (node.width == 2) {
      ((unsigned short*)node.values)[i] = bits;
    } else if (node.width == 4) {
      ((u32*)node.values)[i] = bits;
    } else if (node.width == 8) {
      ((u64*)node.values)[i] = bits;
    } else {
      ((u64*)node.values)[2 * i] = bits;
      ((i64*)node.values)[2 * i + 1] = (i64)bits >> 63;
    }
  }

  // Also makes the fields of a struct null.
  __device__ void put_null(int n) const {
    for (int m = n; m < block.nodes[n].end;) {
      put(m, 0, false);
      m = block.nodes[m].kind == LIST ? block.nodes[m].end : m + 1;
    }
  }

  __device__ void see_integer(int n, const Number& number) const {
    const bool exact = number.digits <= 1ULL << 53;
    if (number.huge || (number.negative && number.digits > 1ULL << 63)) see(n, HUGE_INTEGER);
    else if (number.negative) see(n, exact ? NEGATIVE : LARGE_NEGATIVE);
    else see(n, exact ? SMALL : number.digits >> 63 ? UNSIGNED : LARGE);
  }

  // Puts a number's digits as an integer, if they are within the node's bounds.
  __device__ bool put_digits(int n, const Number& number) const {
    const Node& node = block.nodes[n];
    if (number.huge || number.digits > (number.negative ? node.most_below : node.most_above))
      return false;
    see_integer(n, number);
    put(n, number.negative ? 0 - number.digits : number.digits);
    return true;
  }
};
