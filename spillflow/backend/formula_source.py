"""A formula as a kernel in CUDA C++."""

from collections.abc import Sequence

from spillflow.backend.arrays import Formula

ELEMENTS_PER_THREAD = 4
"""With only one, too few loads would be under way to fill the memory's bandwidth."""

_C_TYPES = {"f": "float", "d": "double"}
_KERNEL = """
extern "C" __global__ void formula(
    {c_type}* results, long long size, long long width{parameters}) {{
  const long long first = (long long)blockIdx.x * blockDim.x * {count} + threadIdx.x;
  {c_type} computed[{count}];
#pragma unroll
  for (int k = 0; k < {count}; ++k) {{
    const {index} i = min(first + k * blockDim.x, size - 1);
    const {index} row = i / ({index})width, column = i - row * ({index})width;
    {c_type}& out = computed[k];
{body}
  }}
#pragma unroll
  for (int k = 0; k < {count}; ++k) {{
    if (first + k * blockDim.x < size) results[first + k * blockDim.x] = computed[k];
  }}
}}
"""
_SPELLINGS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "power": "pow({0}, {1})",
    "negative": "-{0}",
    "abs": "fabs({0})",
    "exp": "exp({0})",
    "log": "log({0})",
    "sqrt": "sqrt({0})",
    "tanh": "tanh({0})",
    # As in NumPy, and unlike fmin and fmax, a NaN on either side is the answer.
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
}


def kernel_source(formula: Formula, operands: Sequence[str], result: str, huge: bool) -> str:
    """The kernel `formula`. Types are NumPy's codes. Each operand comes with two strides."""
    kinds = list(enumerate(_C_TYPES[each] for each in operands))
    loads = [f"const {c} x{i} = a{i}[row * down{i} + column * across{i}];" for i, c in kinds]
    return _KERNEL.format(
        c_type=_C_TYPES[result],
        parameters="".join(
            f", const {c}* __restrict__ a{i}, long long down{i}, long long across{i}"
            for i, c in kinds
        ),
        count=ELEMENTS_PER_THREAD,
        index="unsigned long long" if huge else "unsigned int",
        body="\n".join([*loads, statements(formula, _C_TYPES[result])]),
    )


def statements(formula: Formula, c_type: str) -> str:
    """Computes `out` from the operands `x0`, `x1` and so on."""
    lines: list[str] = []

    def spell(each: Formula | int | float) -> str:
        if not isinstance(each, Formula):
            return f"{c_type}(x{each})" if isinstance(each, int) else f"{c_type}({each!r})"
        last = each.arguments[-1]
        square = each.ufunc == "power" and isinstance(last, float) and last == 2
        spelling = "{0} * {0}" if square else _SPELLINGS[each.ufunc]
        value = spelling.format(*map(spell, each.arguments))
        lines.append(f"const {c_type} t{len(lines)} = {value};")
        return f"t{len(lines) - 1}"

    result = spell(formula)
    return "\n".join([*lines, f"out = {result};"])
