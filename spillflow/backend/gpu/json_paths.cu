// The scalar at a path in each JSON text. One thread checks a whole text, in one pass.
//
// A row is left `UNSURE` unless it is strict JSON, and the value is spelled as the host would spell
// it. The host then decides, and words any error. ../json_paths.py mirrors `Path`.

typedef unsigned char u8;
typedef unsigned long long u64;
typedef long long i64;

enum { ABSENT, FOUND, UNSURE };
#define MOST_STEPS 16
#define MOST_DEPTH 63

// A step is an index, or where that is negative, the key that ends at `ends[step]` in `keys`.
struct Path {
  int steps;
  int unquoted;
  int indexes[MOST_STEPS];
  int ends[MOST_STEPS];
  u8 keys[512];
};

struct Cursor {
  const u8* at;
  const u8* end;

  __device__ int peek() const { return at < end ? *at : -1; }
  __device__ bool take(int byte) { return peek() == byte && ++at; }
  __device__ void skip_space() { while (take(' ') || take('\n') || take('\r') || take('\t')) {} }
  __device__ int skip_digits() {
    const u8* start = at;
    while (peek() >= '0' && peek() <= '9') ++at;
    return at - start;
  }
  __device__ bool word(const char* rest) {
    while (*rest) if (!take(*rest++)) return false;
    return true;
  }

  // After the opening quote. An escaped surrogate is left to the host, which checks its pair.
  __device__ bool string(bool& escaped) {
    for (int byte = peek(); byte >= 0x20; byte = peek()) {
      ++at;
      if (byte == '"') return true;
      if (byte != '\\') continue;
      escaped = true;
      if (take('u')) {
        if (end - at < 4 || ((at[0] | 0x20) == 'd' && at[1] >= '8')) return false;
        for (int i = 0; i < 4; ++i, ++at) {
          const bool is_letter = (*at | 0x20) >= 'a' && (*at | 0x20) <= 'f';
          if (!is_letter && (*at < '0' || *at > '9')) return false;
        }
      } else if (!(take('"') || take('\\') || take('/') || take('b') || take('f') || take('n') ||
                   take('r') || take('t'))) {
        return false;
      }
    }
    return false;
  }

  // Up to 15 digits come back from a float as they were, but for zeros at either end.
  __device__ bool number(bool& respelled) {
    const bool negative = take('-'), zero = peek() == '0';
    const int whole = skip_digits();
    if (!whole || (zero && whole > 1) || whole > 300) return false;
    respelled = negative && zero;
    if (take('.')) {
      const u8* first = at;
      const int places = skip_digits();
      if (!places) return false;
      int zeros = 0;
      while (zero && zeros < places && first[zeros] == '0') ++zeros;
      respelled = whole + places > 15 || (places > 1 && at[-1] == '0') || zeros > 3;
    }
    if (take('e') || take('E')) {
      if (!take('+')) take('-');
      respelled = true;
      return skip_digits() > 0;
    }
    return true;
  }
};

__device__ inline bool is_key(const Path& path, int step, const u8* key, int length) {
  const int start = step ? path.ends[step - 1] : 0;
  if (path.indexes[step] >= 0 || path.ends[step] - start != length) return false;
  for (int i = 0; i < length; ++i) if (key[i] != path.keys[start + i]) return false;
  return true;
}

// `followed` counts the open containers that lie on the path, and the value at hand if it does.
extern "C" __device__ int follow(const u8* text, int length, const Path& path, int* span) {
  Cursor in{text, text + length};
  int depth = 0, followed = 1, result = ABSENT, counts[MOST_STEPS];
  u64 objects = 0, taken = 0;  // by depth: whether it is an object, and has had the path's key
  for (;;) {
    in.skip_space();
    const u8* start = in.at;
    const bool wanted = depth == path.steps && followed > depth;
    bool opened = false;
    if (in.take('{') || in.take('[')) {
      if (wanted || depth == MOST_DEPTH) return UNSURE;
      objects = objects & ~(1ull << depth) | (u64)(*start == '{') << depth;
      if (followed > depth) counts[depth] = 0;
      ++depth;
      opened = true;
    } else {
      bool respelled = false;
      const int first = in.peek();
      const bool valid = in.take('"')   ? in.string(respelled)
                         : first == 't' ? in.word("true")
                         : first == 'f' ? in.word("false")
                         : first == 'n' ? in.word("null")
                                        : in.number(respelled);
      if (!valid || (wanted && respelled)) return UNSURE;
      if (wanted && !(path.unquoted && first == 'n')) {
        const int quote = path.unquoted && first == '"';
        span[0] = start - text + quote;
        span[1] = in.at - text - quote;
        result = FOUND;
      }
    }
    for (;; opened = false, --depth) {
      in.skip_space();
      if (!depth) return in.at == in.end ? result : UNSURE;
      if (!in.take(objects >> (depth - 1) & 1 ? '}' : ']')) break;
    }
    if (!opened && !in.take(',')) return UNSURE;
    const int step = depth - 1;
    if (followed > depth) followed = depth;
    const bool on_path = followed == depth;
    if (objects >> step & 1) {
      in.skip_space();
      const u8* key = in.at + 1;
      bool escaped = false;
      if (!in.take('"') || !in.string(escaped) || (on_path && escaped)) return UNSURE;
      if (on_path && is_key(path, step, key, in.at - 1 - key)) {
        if (taken >> step & 1) return UNSURE;
        taken |= 1ull << step;
        ++followed;
      }
      in.skip_space();
      if (!in.take(':')) return UNSURE;
    } else if (on_path && counts[step]++ == path.indexes[step]) {
      ++followed;
    }
  }
}

// The span counts characters. `width` is that of an offset.
extern "C" __global__ void find(const u8* text, const void* offsets, int width, i64 rows,
                                const Path path, signed char* results, int* starts, int* stops) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const auto offset = [&](i64 i) -> i64 {
    return width == 4 ? ((const int*)offsets)[i] : ((const i64*)offsets)[i];
  };
  const u8* own = text + offset(row);
  int span[2], start = 0, stop = 0;
  results[row] = follow(own, offset(row + 1) - offset(row), path, span);
  for (int i = 0; results[row] == FOUND && i < span[1]; ++i) {
    stop += (own[i] & 0xC0) != 0x80;
    if (i < span[0]) start = stop;
  }
  starts[row] = start;
  stops[row] = stop;
}
