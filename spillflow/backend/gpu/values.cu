// Reading one value from text. Each function takes only spellings whose meaning is beyond doubt.
//
// Text is always followed by a line break, at which every scan stops.

#include "floats.cu"

typedef unsigned char u8;
typedef unsigned int u32;
typedef long long i64;

__device__ inline bool is_digit(u8 c) { return c >= '0' && c <= '9'; }

// Passes over `word` if it comes next.
__device__ inline bool skip(const u8*& at, const char* word) {
  int size = 0;
  for (; word[size]; ++size)
    if (at[size] != (u8)word[size]) return false;
  at += size;
  return true;
}

__device__ inline bool skip(const u8*& at, char c) {
  if (*at != (u8)c) return false;
  ++at;
  return true;
}

// The bytes of the character that starts with a byte above 127, or 0 if it is not UTF-8.
__device__ inline int utf8_size(const u8* at) {
  const u8 first = at[0];
  if (first < 0xC2 || first > 0xF4) return 0;
  const int size = 2 + (first >= 0xE0) + (first >= 0xF0);
  for (int i = 1; i < size; ++i)
    if ((at[i] & 0xC0) != 0x80) return 0;
  const u8 lowest = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  const u8 highest = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  return at[1] >= lowest && at[1] <= highest ? size : 0;
}

struct Number {
  u64 digits;  // those before and after the point, unless `huge`
  int whole, fraction, exponent;  // how many digits each part has
  bool negative, huge;
  bool id_like;  // such as 12e45, which could as well be hex

  __device__ bool is_integer() const { return !fraction && !exponent; }

  __device__ int take_digits(const u8*& at) {
    const u8* start = at;
    for (; is_digit(*at); ++at) {
      huge |= digits > ~0ULL / 10 || (digits == ~0ULL / 10 && *at > '5');
      digits = 10 * digits + (*at - '0');
    }
    return at - start;
  }
};

// JSON's grammar, without the integer -0. An exponent of three digits needs a whole part of 1 to 9.
__device__ inline bool read_number(const u8*& at, Number& n) {
  n = {};
  n.negative = skip(at, '-');
  const bool zero = *at == '0';
  n.whole = n.take_digits(at);
  if (!n.whole || (zero && n.whole > 1)) return false;
  if (skip(at, '.') && !(n.fraction = n.take_digits(at))) return false;
  if ((*at | 32) != 'e') return !(n.negative && zero && !n.fraction);
  ++at;
  const bool has_sign = skip(at, '-') || skip(at, '+'), normal = n.whole == 1 && !zero;
  for (; is_digit(*at); ++at) ++n.exponent;
  n.id_like = !n.fraction && !has_sign && !normal;
  return n.exponent && n.exponent <= 2 + normal;
}

// The bits of the float that `read_number` has passed over, if it is finite and sure.
__device__ inline bool finite_bits(const u8* start, const u8* end, const u64* powers, u64& bits) {
  return to_bits((const char*)start, (const char*)end, powers, &bits) &&
         (bits & INFINITY_BITS) != INFINITY_BITS;
}

// Exactly `count` digits, whose value is at most `highest`.
__device__ inline bool read_digits(const u8*& at, int count, int highest, int& value) {
  for (value = 0; count; --count) {
    if (!is_digit(*at)) return false;
    value = 10 * value + (*at++ - '0');
  }
  return value <= highest;
}

// 2024-01-31, as days since 1970.
__device__ inline bool read_date(const u8*& at, i64& days) {
  int year, month, day;
  if (!(read_digits(at, 4, 9999, year) && skip(at, '-') && read_digits(at, 2, 12, month) &&
        skip(at, '-') && read_digits(at, 2, 31, day) && year && month && day))
    return false;
  const bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  if (day > (month == 2 ? 28 + leap : 30 + ((month + month / 8) & 1))) return false;
  year -= month <= 2;  // Counted from March, a year ends with its leap day.
  days = 365 * year + year / 4 - year / 100 + year / 400 + ((month + 9) % 12 * 153 + 2) / 5 + day -
         719469;
  return true;
}

// 2024-01-31T10:20:30.123456, and if `zoned` Z, +01 or +01:00, as microseconds since 1970.
__device__ inline bool read_timestamp(const u8*& at, bool zoned, i64& ticks) {
  i64 days;
  int hour, minute, second, micros = 0;
  if (!(read_date(at, days) && (skip(at, 'T') || skip(at, ' ')) && read_digits(at, 2, 23, hour) &&
        skip(at, ':') && read_digits(at, 2, 59, minute) && skip(at, ':') &&
        read_digits(at, 2, 59, second)))
    return false;
  if (skip(at, '.')) {
    if (!is_digit(*at)) return false;
    for (int unit = 100000; unit && is_digit(*at); unit /= 10) micros += unit * (*at++ - '0');
  }
  if (zoned && !skip(at, 'Z')) {
    const int sign = skip(at, '+') ? 1 : skip(at, '-') ? -1 : 0;
    int hours, minutes = 0;
    if (!sign || !read_digits(at, 2, 23, hours)) return false;
    if (skip(at, ':') && !read_digits(at, 2, 59, minutes)) return false;
    minute -= sign * (60 * hours + minutes);
  }
  ticks = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000000 + micros;
  return true;
}
