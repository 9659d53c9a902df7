// Short text as 64-bit words that sort as it does: its bytes, then zeros, and last its length.

typedef unsigned long long u64;
typedef long long i64;

// `width` is that of an offset. Word `w` of each row goes to `words + w * rows`. A null has no bytes.
extern "C" __global__ void to_words(const unsigned char* text, const void* offsets, int width,
                                    const unsigned int* mask, i64 rows, int count, u64* words) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const auto offset = [&](i64 i) -> i64 {
    return width == 4 ? ((const int*)offsets)[i] : ((const i64*)offsets)[i];
  };
  const bool is_null = mask != nullptr && !((mask[row >> 5] >> (row & 31)) & 1);
  const i64 start = offset(row), length = is_null ? 0 : offset(row + 1) - start;
  for (int w = 0; w < count; ++w) {
    u64 word = 0;
    for (int i = 8 * w; i < 8 * w + 8; ++i) word = word << 8 | (i < length ? text[start + i] : 0);
    words[w * rows + row] = w == count - 1 ? word | length : word;
  }
}
