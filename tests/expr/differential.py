"""Compares an expression on a backend with DuckDB, one function at a time.

Each function is given the same arguments on every engine, so that a difference names the function
and the row that cause it, and a float's last bit cannot grow into a difference further out. The
nested expression must then give what its functions gave one by one.
"""

import contextlib
import math
import re
from decimal import Decimal

import duckdb
import pyarrow as pa

from spillflow import expr
from spillflow.backend import get_backend
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr.evaluator import Evaluator
from tests.expr.departures import DEPARTURES, Case, Failure

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9


def plain_values(array):
    """Python values that compare across types. Times are nanoseconds, and text stays bytes."""
    kind = array.type
    if pa.types.is_string(kind):
        return array.view(pa.binary()).to_pylist()
    if pa.types.is_list(kind):
        return [plain_values(each.values) if each.is_valid else None for each in array]
    if pa.types.is_temporal(kind):
        step = _DAY if pa.types.is_date32(kind) else _NANOSECONDS[kind.unit]
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
        return [None if each is None else each * step for each in ticks]
    return array.to_pylist()


def agree(one, other, tolerance):
    """Equal, or both failures. Floats may differ by `tolerance`, but zeros not in their sign."""
    if isinstance(one, Failure) or isinstance(other, Failure):
        return type(one) is type(other)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(
            agree(*p, tolerance) for p in zip(one, other, strict=True)
        )
    numbers = all(isinstance(each, int | float | Decimal) for each in (one, other))
    if not (numbers and float in (type(one), type(other))):
        return one == other
    if repr(float(one)) == repr(float(other)):
        return True
    if one == other == 0:
        return type(one) is not type(other)
    return math.isclose(one, other, rel_tol=tolerance)


def evaluate(backend, text, table):
    """The values as an array, null in the rows that fail, and those rows' failures."""
    tree, failures = expr.parse(text).tree, {}
    kind = Evaluator(get_backend("cpu").frame(table[:0]), tree).value(tree).type

    def pieces(start, stop):
        try:
            return Evaluator(backend.frame(table[start:stop]), tree).value(tree).to_arrow().chunks
        except InputError as error:
            if stop - start == 1:
                failures[start] = Failure(str(error))
                return [pa.nulls(1, kind)]
        return pieces(start, (start + stop) // 2) + pieces((start + stop) // 2, stop)

    return pa.chunked_array(pieces(0, len(table)), kind).combine_chunks(), failures


def _outcomes(array, failures):
    return [failures.get(row, value) for row, value in enumerate(plain_values(array))]


class Comparison:
    """Gathers each distinct difference, with the first row that shows it."""

    def __init__(self, backend):
        self.backend, self.differences, self.compared = backend, {}, 0
        self._duckdb = duckdb.connect(config={"threads": 1})
        self._duckdb.execute("set TimeZone = 'UTC'")

    def check(self, tree, table):
        """Compares every function of the tree, and then the whole."""
        steps = self._step(tree, table)
        # A column does not tell the whole decimals that stand for uint64 from real ones.
        divides_unsigned = "//" in tree.nested and re.search("u64|ubigint", tree.nested)
        if steps is None or not tree.arguments or divides_unsigned:
            return
        values, failed = steps
        rows = pa.array([row for row in range(len(table)) if row not in failed], pa.int32())
        table = _read_by(tree.nested, table).take(rows)
        with self._crashes(tree.rule, tree.nested), contextlib.suppress(ConfigError, InputError):
            found = _outcomes(*evaluate(self.backend, tree.nested, table))
            expected = plain_values(values.take(rows))
            self._compare("its steps", tree.rule, tree.nested, table, found, expected, 1e-9)

    def _step(self, tree, table):
        """The tree's values, and the rows in which any part fails; `None` if it is refused."""
        arguments = [self._step(argument, table) for argument in tree.arguments]
        if any(each is None for each in arguments):
            return None
        for number, (values, _) in enumerate(arguments):
            table = table.append_column(f"arg{number}", values)
        table = _read_by(tree.text, table)
        with self._crashes(tree.rule, tree.text), contextlib.suppress(ConfigError, InputError):
            values, failures = evaluate(self.backend, tree.text, table)
            self._against_others(tree, table, values, failures)
            values.validate(full=True)
            return values, set(failures).union(*(failed for _, failed in arguments))
        return None

    def _against_others(self, tree, table, values, failures):
        found = _outcomes(values, failures)
        tolerance = 1e-6 if values.type == pa.float32() else 1e-12
        if self.backend.name == "cpu":
            other, expected = "DuckDB", self._ask_duckdb(tree.text, table)
        else:
            other, expected = "the CPU", _outcomes(*evaluate(get_backend("cpu"), tree.text, table))
        if expected is not None:
            self.compared += 1
            self._compare(other, tree.rule, tree.text, table, found, expected, tolerance)

    def _ask_duckdb(self, text, table):
        """Each row's outcome, or `None` if DuckDB has no such function for these types."""
        text = re.sub(r"'[^']*'", lambda m: _spelled_for_duckdb(m[0]), text)
        self._duckdb.register("data", table)
        try:
            query = f"select try({text}), try(({text}) is null) is null from data"
            values, failed = pa.table(self._duckdb.sql(query)).combine_chunks().columns
        except duckdb.Error:
            return None
        pairs = zip(plain_values(values.chunk(0)), failed.to_pylist(), strict=True)
        return [Failure("an error") if fails else value for value, fails in pairs]

    def _compare(self, other, rule, text, table, found, expected, tolerance):
        pairs = enumerate(zip(found, expected, strict=True))
        differing = [(row, *pair) for row, pair in pairs if not agree(*pair, tolerance)]
        for row, ours, theirs in differing:
            inputs = {
                name: (table[name].type, plain_values(table[name].chunk(0)[row : row + 1])[0])
                for name in table.column_names[1:]
            }
            case = Case(text, list(inputs.values()), ours, theirs)
            if other == "DuckDB" and any(explains(case) for explains in DEPARTURES):
                continue
            shown = ", ".join(
                f"{n} {kind} = {_brief(value)}" for n, (kind, value) in inputs.items()
            )
            self.differences.setdefault(
                (other, rule, *map(_kind_of, (ours, theirs))),
                f"{text!r} with {shown}: {_brief(ours)}, but from {other} {_brief(theirs)}",
            )

    @contextlib.contextmanager
    def _crashes(self, rule, text):
        try:
            yield
        except Exception as error:
            self.differences.setdefault((rule, type(error)), f"{text!r} raised {error!r}")


def _read_by(text, table):
    """The columns that `text` reads, after one that keeps the number of rows."""
    names = expr.parse(text).columns(table.column_names)
    return pa.table(
        {"row": pa.nulls(len(table), pa.int8()), **{name: table[name] for name in names}}
    )


def _spelled_for_duckdb(literal):
    return "(" + literal.replace("\0", "' || chr(0) || '") + ")" if "\0" in literal else literal


def _kind_of(outcome):
    return type(outcome) if outcome is None or isinstance(outcome, Failure) else object


def _brief(value):
    return re.sub(r"-{20,}", "-…-", repr(value))[:200]
