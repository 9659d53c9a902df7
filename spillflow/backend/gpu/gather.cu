// Many small copies within one device, in one launch.
//
// `copies` holds a target address, a source address and a size for each. The blocks of one grid
// row share one copy, and move 16 bytes a thread where both addresses allow it.

typedef unsigned long long u64;

extern "C" __global__ void gather(const u64* copies) {
  u64 target = copies[3 * blockIdx.x], source = copies[3 * blockIdx.x + 1];
  u64 size = copies[3 * blockIdx.x + 2];
  u64 first = (u64)blockIdx.y * blockDim.x + threadIdx.x, stride = (u64)gridDim.y * blockDim.x;
  u64 wide = (target | source) % 16 == 0 ? size / 16 : 0;
  for (u64 i = first; i < wide; i += stride) ((uint4*)target)[i] = ((const uint4*)source)[i];
  for (u64 i = 16 * wide + first; i < size; i += stride) ((char*)target)[i] = ((const char*)source)[i];
}
