"""A formula as statements of CUDA C++."""

from spillflow.backend.arrays import Formula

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
