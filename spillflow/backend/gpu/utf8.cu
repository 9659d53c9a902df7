// One thread for each string. `width` is that of an offset.
extern "C" __global__ void find_broken(
    const unsigned char* text, const void* offsets, int width, int first, int rows, int* found) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  const auto offset = [&](long long i) -> long long {
    return width == 4 ? ((const int*)offsets)[first + i] : ((const long long*)offsets)[first + i];
  };
  int owed = 0;  // the continuation bytes that the current character lacks
  bool broken = false;
  for (long long i = offset(row), stop = offset(row + 1); i < stop && !broken; ++i) {
    const unsigned char byte = text[i];
    const bool continues = (byte & 0xC0) == 0x80;
    broken = continues != (owed > 0) || byte > 0xF4;
    owed = continues ? owed - 1 : (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
  }
  if (broken || owed) *found = 1;
}
