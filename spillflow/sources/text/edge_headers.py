"""What comes before the rows of an edge list or a Matrix Market file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.urls import display_path
from spillflow.sources.adjacency import Adjacency
from spillflow.sources.schema import Types
from spillflow.sources.text.dialect import Dialect
from spillflow.sources.text.encoding import FileHead
from spillflow.sources.text.records import Punctuation
from spillflow.sources.values.inference import example

BANNER = "%%matrixmarket"
_COMMENTS = "#%"
_ENDS = ("src", "dst")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_WORD = re.compile(r"[^ \t]+")
_INTEGER = re.compile(r"-?[0-9]+")
_SIZE = re.compile(r"([0-9]{1,18})[ \t]+([0-9]{1,18})[ \t]+([0-9]{1,18})")
_SNAP_COUNTS = re.compile(r"#\s*Nodes:\s*[0-9]+\s+Edges:\s*([0-9]{1,18})\b")
_SNAP_NAMES = re.compile(r"#\s*(?:From|Src)N(?:ode)?Id\s")
_VOTING_ROWS = 20
_VALUES: dict[str, Types] = {
    "pattern": {},
    "integer": {"weight": pa.int64()},
    "real": {"weight": pa.float64()},
    "double": {"weight": pa.float64()},
    "complex": {"real": pa.float64(), "imaginary": pa.float64()},
}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


@dataclass(frozen=True)
class Line:
    """A line without its break and padding. `number` counts from 1, and `stop` is its end."""

    number: int
    text: str
    stop: int

    @property
    def is_data(self) -> bool:
        """Whether it is neither blank nor a comment."""
        return bool(self.text) and self.text[0] not in _COMMENTS


@dataclass(frozen=True)
class Preamble:
    """A file's rows follow line `last`. `promised` is how many, and the line that says so."""

    dialect: Dialect
    last: Line
    promised: tuple[int, int] | None = None
    matrix: Adjacency | None = None
    types: Types = field(default_factory=dict)
    guesses: Sequence[str] = ()


def lines_of(text: str) -> Iterator[Line]:
    """The lines of a file's head."""
    for number, found in enumerate(_LINE.finditer(text), 1):
        yield Line(number, found[0].strip(" \t\r\n"), found.end())


def is_snap(text: str) -> bool:
    """Whether a file begins with the comments of the Stanford network collection."""
    for line in lines_of(text):
        if _SNAP_COUNTS.match(line.text) or _SNAP_NAMES.match(line.text):
            return True
        if line.is_data:
            break
    return False


def edge_list(head: FileHead, source: SourceConfig) -> Preamble | None:
    """The preamble of an edge list. One without rows has two columns, or those of `names`."""
    lines, skipped = list(lines_of(head.text)), source.skip_lines or 0
    rows = [line for line in lines[skipped:] if line.is_data][:_VOTING_ROWS]
    if not lines:
        return None
    before = lines[: rows[0].number - 1] if rows else lines
    counts = ((_SNAP_COUNTS.match(line.text), line.number) for line in before[skipped:])
    promised = next(((int(found[1]), number) for found, number in counts if found), None)
    delimiter = source.delimiter or (_delimiter(rows[0].text) if rows else " ")
    cells = [_split(row.text, delimiter) for row in rows] or [source.names or list(_ENDS)]
    if len(cells[0]) < len(_ENDS):
        raise _wrong(head, rows[0], "has one field, and an edge has two ids. Set `delimiter`")
    header = bool(rows) and (_is_header(cells) if source.header is None else source.header)
    extra = [f"column_{i}" for i in range(len(_ENDS), len(cells[0]))]
    names = cells[0] if header else [*_ENDS, *extra]
    if len(set(source.names or names)) < len(source.names or names):
        raise _wrong(head, rows[0], "names a column twice. Set `names`")
    punctuation = Punctuation(delimiter, "", delimiter != " ", _COMMENTS)
    guesses = ["an edge list, in which lines that start with `#` or `%` are comments (`format`)"]
    if header and source.header is None:
        guesses.append("the first row is a header (`header`)")
    last = rows[0] if header else before[-1] if before else Line(0, "", 0)
    dialect = Dialect(punctuation, _named(head, source, names))
    return Preamble(dialect, last, promised, guesses=guesses)


def matrix_market(head: FileHead, source: SourceConfig) -> Preamble:
    """The preamble of a Matrix Market file: its banner, comments and size."""
    banner, *rest = [*lines_of(head.text)][source.skip_lines or 0 :] or [Line(1, "", 0)]
    words = banner.text.lower().split()
    if words[:3] == [BANNER, "matrix", "array"]:
        raise _wrong(head, banner, "announces a dense matrix. Only `coordinate` files are read")
    if not (
        len(words) == 5
        and words[:3] == [BANNER, "matrix", "coordinate"]
        and words[3] in _VALUES
        and words[4] in _SYMMETRIES
    ):
        problem = "is no banner such as `%%MatrixMarket matrix coordinate real general`"
        raise _wrong(head, banner, problem)
    line = next((line for line in rest if line.is_data), None)
    if line is None:
        raise InputError(
            f"{display_path(head.container.file.path)} ends at line {banner.number + len(rest)}, "
            "before the line with its size. It is cut short."
        )
    if not (size := _SIZE.fullmatch(line.text)):
        raise _wrong(head, line, "should be the numbers of rows, columns and entries")
    matrix = Adjacency(int(size[1]), int(size[2]), words[4] != "general")
    if matrix.symmetric and matrix.rows != matrix.columns:
        raise _wrong(head, line, f"is not the size of a square matrix, as a {words[4]} one is")
    types = {**dict.fromkeys(_ENDS, pa.int64()), **_VALUES[words[3]]}
    names = _named(head, source, list(types))
    dialect = Dialect(Punctuation(" ", "", False, "%"), names, limits=(matrix.rows, matrix.columns))
    guesses = [f"a {words[4]} matrix: the rows are one triangle, and graph steps add the other"]
    return Preamble(
        dialect,
        line,
        (int(size[3]), line.number),
        matrix,
        dict(zip(names, types.values(), strict=True)),
        guesses if matrix.symmetric else [],
    )


def _delimiter(row: str) -> str:
    return "," if "," in _WORD.findall(row)[0] else " "


def _split(row: str, delimiter: str) -> list[str]:
    return _WORD.findall(row) if delimiter == " " else [c.strip(" ") for c in row.split(delimiter)]


def _is_header(cells: Sequence[Sequence[str]]) -> bool:
    """Whether words stand above ids that are all integers."""
    first, *rest = ([bool(_INTEGER.fullmatch(cell)) for cell in row[:2]] for row in cells)
    return bool(rest) and not any(first) and all(map(all, rest))


def _named(head: FileHead, source: SourceConfig, names: Sequence[str]) -> tuple[str, ...]:
    if source.names and (len(source.names) != len(names) or len(names) < len(_ENDS)):
        raise ConfigError(
            f"Has {len(source.names)} names, and the rows of "
            f"{display_path(head.container.file.path)} have {max(len(names), len(_ENDS))} fields.",
            ("source", "names"),
        )
    return tuple(source.names or names)


def _wrong(head: FileHead, line: Line, problem: str) -> InputError:
    where = f"{display_path(head.container.file.path)}, line {line.number}"
    return InputError(f"{where}: {example(line.text)} {problem}.")
