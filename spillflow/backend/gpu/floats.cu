// Text to float64, correctly rounded. libcudf's own conversion can be off in the last bit, and
// then a value would hash, group and compare differently on the two backends.
//
// The first 19 digits are multiplied by a truncated 128-bit power of ten. That settles the 53
// bits of the result unless the product lies within its own error of halfway between two
// floats. Such values, and subnormal ones, are marked as unsure and left to the host.

typedef unsigned long long u64;

#define LOWEST_POWER (-350)
#define HIGHEST_POWER 310
#define INFINITY_BITS 0x7FF0000000000000ULL
#define NAN_BITS 0x7FF8000000000000ULL

// `powers` holds three words for each power of ten: the high and low half of a fraction in
// [1/2, 1), and the power of two that scales it.
__device__ bool to_bits(const char* at, const char* end, const u64* powers, u64* bits) {
  u64 sign = 0;
  if (at < end && (*at == '-' || *at == '+')) sign = (u64)(*at++ == '-') << 63;
  if (at < end && (*at | 32) == 'n') { *bits = sign | NAN_BITS; return true; }
  if (at < end && (*at | 32) == 'i') { *bits = sign | INFINITY_BITS; return true; }

  u64 digits = 0;
  int count = 0, power = 0;
  bool fraction = false, cut = false;
  for (; at < end && (*at | 32) != 'e'; ++at) {
    if (*at == '.') {
      fraction = true;
    } else if (count < 19) {
      digits = digits * 10 + (*at - '0');
      count += digits != 0;
      power -= fraction;
    } else {
      cut |= *at != '0';
      power += !fraction;
    }
  }
  if (at < end) {
    bool negative = ++at < end && *at == '-';
    if (at < end && (*at == '-' || *at == '+')) ++at;
    int exponent = 0;
    for (; at < end; ++at) {
      exponent = exponent * 10 + (*at - '0');
      if (exponent > 100000) return false;
    }
    power += negative ? -exponent : exponent;
  }
  if (digits == 0) { *bits = sign; return true; }
  if (power < LOWEST_POWER || power > HIGHEST_POWER) return false;

  const u64* ten = powers + 3 * (power - LOWEST_POWER);
  int zeros = __clzll(digits);
  digits <<= zeros;
  u64 high = __umul64hi(digits, ten[0]), low = digits * ten[0];
  u64 carried = __umul64hi(digits, ten[1]);
  low += carried;
  high += low < carried;

  int spare = 10 + (int)(high >> 63);
  u64 mantissa = high >> spare;
  // What lies below the mantissa, as a fraction of its last bit in units of 2^-64.
  u64 rest = (high << (64 - spare)) | (low >> spare);
  u64 half = 1ULL << 63, error = cut ? 1ULL << 59 : 2;
  if (rest <= half && half - rest <= error) return false;

  long long biased = (long long)ten[2] - zeros + spare + 1075;
  if (biased < 1 || biased > 2046) return false;
  // A mantissa that rounds up to 2^53 carries into the exponent, as it should.
  *bits = sign | (((u64)(biased - 1) << 52) + mantissa + (rest > half));
  return true;
}

extern "C" __global__ void parse(const char* chars, const int* offsets, long long rows,
                                 const u64* powers, u64* values, bool* unsure) {
  long long row = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (row >= rows) return;
  values[row] = 0;
  unsure[row] = !to_bits(chars + offsets[row], chars + offsets[row + 1], powers, values + row);
}
