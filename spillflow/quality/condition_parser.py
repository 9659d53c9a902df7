"""Reading a `row_condition`: Great Expectations' objects, or a pandas query, which is never run."""

import ast
import io
import re
import tokenize
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spillflow.backend.column import Arithmetic, Comparison
from spillflow.backend.patterns import require_valid
from spillflow.core.errors import ConfigError
from spillflow.quality.conditions import (
    BooleanCombination,
    ComparisonCondition,
    Condition,
    IsNotNull,
    Matches,
    Not,
    Operand,
    against_value,
    among,
    formula,
    operand_type,
    type_of,
)
from spillflow.quality.values import common_type, is_numeric, require_comparable

_COMPARISONS: dict[type, Comparison] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_MIRRORED: dict[Comparison, Comparison] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ARITHMETIC: dict[type, Arithmetic] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_TEXT_OR_QUOTED_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")
_NO_VALUE = object()
_MOST_LEVELS = 100


def parse_condition(document: Mapping[str, Any], schema: pa.Schema) -> Condition:
    """A condition from the form in which Great Expectations stores it."""
    kind = document["type"]
    if kind == "pass_through":
        return _Query(document["pass_through_filter"], schema).parse()
    if kind in ("and", "or"):
        if not document["conditions"]:
            raise ConfigError(f"This `{kind}` has no conditions.")
        parts = tuple(parse_condition(each, schema) for each in document["conditions"])
        return BooleanCombination(parts, every=kind == "and")
    name = document["column"]["name"]
    type_of(name, schema)
    if kind == "nullity":
        return Not(IsNotNull(name)) if document["is_null"] else IsNotNull(name)
    op: Any = str(document["operator"])
    if kind == "column_comparison":
        other = document["other_column"]["name"]
        type_of(other, schema)
        require_comparable(schema, name, other)
        return ComparisonCondition(name, (op, other))
    if op in ("IN", "NOT_IN"):
        found = among(name, document["parameter"], schema)
        return found if op == "IN" else Not(found)
    return against_value(name, op, document["parameter"], schema)


class _Query:
    def __init__(self, text: str, schema: pa.Schema) -> None:
        self._text, self._schema = text, schema
        self._quoted: dict[str, str] = {}

    def parse(self) -> Condition:
        source = _TEXT_OR_QUOTED_NAME.sub(self._stand_in, self._text.strip())
        try:
            # In a query, `&` and `|` bind as loosely as `and` and `or`.
            tokens = tokenize.generate_tokens(io.StringIO(source).readline)
            words = ({"&": "and", "|": "or"}.get(token.string, token.string) for token in tokens)
            tree = ast.parse(" ".join(words).strip(), mode="eval")
            if _levels(tree.body) <= _MOST_LEVELS:
                return self._condition(tree.body)
        except (SyntaxError, tokenize.TokenError):
            raise ConfigError(f"`{self._text}` is not a pandas query.") from None
        except (RecursionError, MemoryError):
            pass
        raise ConfigError(
            f"The condition that starts `{self._text[:60]}` is too long, or nested more than "
            f"{_MOST_LEVELS} levels deep."
        )

    def _stand_in(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        word = f"__quoted_{len(self._quoted)}__"
        self._quoted[word] = match[1]
        return word

    def _refusal(self, node: ast.AST) -> ConfigError:
        part = ast.unparse(node)
        for word, name in self._quoted.items():
            part = part.replace(word, name)
        hint = ""
        if part.startswith("col("):
            hint = " For `col(...)`, set `condition_parser: great_expectations`."
        return ConfigError(
            f"Spillflow cannot evaluate `{part}`. A condition can use comparisons, + - * /, in, "
            "and, or, not, isnull(), notnull(), isin(), between(), str.contains(), "
            f"str.startswith() and str.endswith().{hint}"
        )

    def _condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op, values):
                return BooleanCombination(
                    tuple(map(self._condition, values)), isinstance(op, ast.And)
                )
            case ast.UnaryOp(ast.Not() | ast.Invert(), inner):
                return Not(self._condition(inner))
            case ast.Compare(left, ops, rights):
                steps = zip([left, *rights], ops, rights, strict=False)
                return BooleanCombination(
                    tuple(self._comparison(*step) for step in steps), every=True
                )
            case ast.Call(ast.Attribute(ast.Attribute(owner, "str"), method), [argument], []):
                return self._text_method(node, self._operand(owner), method, _value(argument))
            case ast.Call(ast.Attribute(owner, "isnull" | "isna"), [], []):
                return Not(IsNotNull(self._operand(owner)))
            case ast.Call(ast.Attribute(owner, "notnull" | "notna"), [], []):
                return IsNotNull(self._operand(owner))
            case ast.Call(ast.Attribute(owner, "isin"), [values], []):
                return self._comparison(owner, ast.In(), values)
            case ast.Call(ast.Attribute(owner, "between"), [low, high], []):
                return self._condition(ast.Compare(low, [ast.LtE(), ast.LtE()], [owner, high]))
            case ast.Name() if operand_type(self._operand(node), self._schema) == pa.bool_():
                return against_value(self._operand(node), "==", True, self._schema)
        raise self._refusal(node)

    def _text_method(self, node: ast.expr, owner: Operand, method: str, text: Any) -> Condition:
        is_text = operand_type(owner, self._schema) in (pa.string(), pa.null())
        if is_text and isinstance(text, str):
            if method == "contains":
                require_valid(text)
                return Matches(owner, text)
            if method == "startswith":
                return Matches(owner, r"\A" + re.escape(text))
            if method == "endswith":
                return Matches(owner, re.escape(text) + r"\Z")
        raise self._refusal(node)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Condition:
        whole = ast.Compare(left, [sign], [right])
        if isinstance(sign, ast.NotEq | ast.NotIn):
            opposite = ast.Eq() if isinstance(sign, ast.NotEq) else ast.In()
            return Not(self._comparison(left, opposite, right))
        value = _value(right)
        if isinstance(value, list | tuple) and isinstance(sign, ast.Eq | ast.In):
            return among(self._operand(left), value, self._schema)
        if type(sign) not in _COMPARISONS:
            raise self._refusal(whole)
        op = _COMPARISONS[type(sign)]
        if value is not _NO_VALUE:
            return against_value(self._operand(left), op, value, self._schema)
        if (value := _value(left)) is not _NO_VALUE:
            return against_value(self._operand(right), _MIRRORED.get(op, op), value, self._schema)
        operands = self._operand(left), self._operand(right)
        if common_type(*(operand_type(each, self._schema) for each in operands)) is None:
            raise ConfigError(f"The two sides of `{ast.unparse(whole)}` cannot be compared.")
        return ComparisonCondition(operands[0], (op, operands[1]))

    def _operand(self, node: ast.expr) -> Operand:
        match node:
            case ast.Name(word):
                name = self._quoted.get(word, word)
                type_of(name, self._schema)
                return name
            case ast.BinOp(_, op, _) if type(op) in _ARITHMETIC:
                rest = []
                while isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
                    rest.append((_ARITHMETIC[type(node.op)], self._number(node.right)))
                    node = node.left
                return formula(self._number(node), reversed(rest), self._schema)
            case ast.UnaryOp(ast.USub(), inner):
                return formula(0.0, [("-", self._number(inner))], self._schema)
        raise self._refusal(node)

    def _number(self, node: ast.expr) -> Operand | float:
        if isinstance(value := _value(node), int | float):
            return float(value)
        operand = self._operand(node)
        if not is_numeric(operand_type(operand, self._schema)):
            raise ConfigError(f"A condition can do arithmetic on numbers only, not on `{operand}`.")
        return operand


def _levels(tree: ast.AST) -> int:
    """How deep an expression nests. A run of arithmetic, such as `a + b - c`, is one level."""
    deepest, pending = 0, [(tree, 0)]
    while pending:
        node, level = pending.pop()
        deepest, left = max(deepest, level), node.left if isinstance(node, ast.BinOp) else None
        pending += [(child, level + (child is not left)) for child in ast.iter_child_nodes(node)]
    return deepest


def _value(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return _NO_VALUE
