// Takes each number of a column through a list of steps, each of which has a constant operand.
//
// A value travels as 64 bits: an integer widened, or a float as a double. After each step it is
// cut to that step's type, so the result is that of one kernel for each step. Rounding a double's
// sum, difference, product or quotient to a float32 gives what float32 arithmetic does.
// chain.py mirrors the structs and the operations, and kernels.py the kinds.

typedef unsigned long long u64;
typedef long long i64;

enum Kind { I8, I16, I32, I64, U8, U16, U32, U64, F32, F64 };
enum Operation { FILL, CAST, ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, AT_LEAST, AT_MOST, LOG };

struct Step {
  int operation;
  int kind;  // of the result
  u64 operand;
};

struct Chain {
  const void* values;
  const unsigned int* mask;
  void* results;
  i64 rows;
  int kind;
  int length;
  Step steps[16];
};

__device__ inline double real(u64 bits) { return __longlong_as_double((i64)bits); }
__device__ inline u64 bits_of(double value) { return (u64)__double_as_longlong(value); }

// CuPy compiles with -ftz, under which plain casts turn the smallest float32s into zero.
__device__ inline u64 widened(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return bits_of(wide);
}

__device__ inline float rounded(u64 bits) {
  float narrow;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(real(bits)));
  return narrow;
}

__device__ inline u64 cut_to(int kind, u64 bits) {
  switch (kind) {
    case I8: return (i64)(signed char)bits;
    case I16: return (i64)(short)bits;
    case I32: return (i64)(int)bits;
    case U8: return (unsigned char)bits;
    case U16: return (unsigned short)bits;
    case U32: return (unsigned int)bits;
    case F32: return widened(rounded(bits));
    default: return bits;
  }
}

template <typename Integer>
__device__ inline u64 on_integer(const Step& step, Integer value) {
  const Integer operand = (Integer)step.operand;
  switch (step.operation) {
    case ADD: return (u64)value + step.operand;
    case SUBTRACT: return (u64)value - step.operand;
    case MULTIPLY: return (u64)value * step.operand;
    case DIVIDE: return value / operand;
    case REMAINDER: return value % operand;
    case AT_LEAST: return value < operand ? operand : value;
    case AT_MOST: return value > operand ? operand : value;
  }
  // By way of a double, a large integer would be rounded twice.
  if (step.kind == F32) return widened((float)value);
  return step.kind == F64 ? bits_of((double)value) : (u64)value;
}

__device__ inline u64 on_float(const Step& step, double value) {
  const double operand = real(step.operand);
  switch (step.operation) {
    case ADD: return bits_of(value + operand);
    case SUBTRACT: return bits_of(value - operand);
    case MULTIPLY: return bits_of(value * operand);
    case DIVIDE: return bits_of(value / operand);
    case AT_LEAST: return bits_of(value < operand ? operand : value);
    case AT_MOST: return bits_of(value > operand ? operand : value);
    case LOG: return bits_of(log(value));
  }
  if (step.kind >= F32) return bits_of(value);
  return step.kind >= U8 ? (u64)value : (u64)(i64)value;
}

__device__ inline u64 load(const void* values, int kind, i64 row) {
  switch (kind) {
    case I8: case U8: return cut_to(kind, ((const unsigned char*)values)[row]);
    case I16: case U16: return cut_to(kind, ((const unsigned short*)values)[row]);
    case I32: case U32: return cut_to(kind, ((const unsigned int*)values)[row]);
    case F32: return widened(((const float*)values)[row]);
    default: return ((const u64*)values)[row];
  }
}

__device__ inline void store(void* results, int kind, i64 row, u64 bits) {
  switch (kind) {
    case I8: case U8: ((unsigned char*)results)[row] = bits; break;
    case I16: case U16: ((unsigned short*)results)[row] = bits; break;
    case I32: case U32: ((unsigned int*)results)[row] = bits; break;
    case F32: ((float*)results)[row] = rounded(bits); break;
    default: ((u64*)results)[row] = bits;
  }
}

extern "C" __global__ void run(const __grid_constant__ Chain chain) {
  const i64 row = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= chain.rows) return;
  bool null = chain.mask != nullptr && !((chain.mask[row >> 5] >> (row & 31)) & 1);
  int kind = chain.kind;
  u64 bits = load(chain.values, kind, row);
  for (int i = 0; i < chain.length; ++i) {
    const Step step = chain.steps[i];
    if (step.operation == FILL) {
      if (null) bits = step.operand;
      null = false;
    } else if (kind >= F32) {
      bits = on_float(step, real(bits));
    } else {
      bits = kind >= U8 ? on_integer(step, bits) : on_integer(step, (i64)bits);
    }
    kind = step.kind;
    bits = cut_to(kind, bits);
  }
  store(chain.results, kind, row, bits);
}
