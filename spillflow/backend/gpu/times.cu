#include "values.cu"

#define MOST_BYTES 32

// Sets `misfit` unless every string that is not null is a plain date, if `width` is 4, or else a
// plain timestamp.
extern "C" __global__ void times(const u8* chars, const int* offsets, const u32* mask, i64 rows,
                                 int width, int zoned, void* values, int* misfit) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  i64 value = 0;
  if (mask == nullptr || (mask[row >> 5] >> (row & 31)) & 1) {
    const int size = offsets[row + 1] - offsets[row];
    u8 text[MOST_BYTES + 1];
    for (int i = 0; i <= MOST_BYTES; ++i)
      text[i] = i < size && i < MOST_BYTES ? chars[offsets[row] + i] : '\n';
    const u8* at = text;
    const bool plain = width == 4 ? read_date(at, value) : read_timestamp(at, zoned, value);
    if (!plain || at - text != size) *misfit = 1;
  }
  if (width == 4) ((int*)values)[row] = value;
  else ((i64*)values)[row] = value;
}
