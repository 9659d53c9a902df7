"""A block of CSV in which every record is a good row, split and converted by one kernel."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.row_parser import CsvGrammar, Node, ParsedBlock, can_convert
from spillflow.sources.text.content import Content, as_column
from spillflow.sources.text.csv_rows import CsvRules
from spillflow.sources.text.dialect import Dialect
from spillflow.sources.values.parser import ValueParser


def _grammar(dialect: Dialect, rules: CsvRules) -> CsvGrammar | None:
    marks, header = dialect.punctuation, dialect.header
    if marks.trim or marks.comments or marks.spelled or dialect.limits:
        return None
    if not (marks.delimiter + marks.quote).isascii():
        return None
    return CsvGrammar(
        ord(marks.delimiter),
        ord(marks.quote) if marks.quote else -1,
        keep_bare=rules.keeps_empty,
        keep_quoted=rules.keeps_empty or not dialect.all_quoted,
        backslashes=not (marks.escaped or rules.escaped_null or rules.count_backslashes),
        header_key=min(header.key, len(dialect.names) - 1) if header else -1,
        doubtful_quotes=dialect.doubtful_quotes,
    )


class RegularRows:
    """What `csv_rows.Rows` would give. The `converted` columns have values, and the others text."""

    def __init__(self, block: ParsedBlock, data: Column, dialect: Dialect, rules: CsvRules) -> None:
        self.block, self._data, self._rules = block, data, rules
        self._nodes = dict(zip(dialect.names, block.root.inner, strict=True))
        self.converted = {n: node for n, node in self._nodes.items() if node.type != pa.string()}

    @classmethod
    def of(
        cls,
        backend: Backend,
        data: Content,
        dialect: Dialect,
        rules: CsvRules,
        parsers: Mapping[str, ValueParser],
        limits: Mapping[str, int],
    ) -> "RegularRows | None":
        """The rows, if the backend has the kernel and that accepts them.

        It converts the columns whose values are all plain ones of their `parsers`, and in the
        case of integers no further from zero than any `limits`.
        """
        device, grammar = parsing_kernels(backend).row_device, _grammar(dialect, rules)
        if device is None or grammar is None:
            return None
        types = {n: p.type for n, p in parsers.items() if p.reads_plain and can_convert(p.type)}
        if any(map(rules.inferrer.looks_typed, rules.null_values or ())):
            types = {}
        quote, cells = dialect.punctuation.quote, dialect.header.cells if dialect.header else ()
        nodes = [
            Node(cell.replace(quote, 2 * quote), types.get(name, pa.string()), limits.get(name))
            for name, cell in zip(dialect.names, [*cells, *[""] * len(dialect.names)], strict=False)
        ]
        text = as_column(backend, data)
        block = ParsedBlock.of_csv(device, text, nodes, grammar)
        return cls(block, text, dialect, rules) if block.accepted else None

    def columns(self, names: Collection[str]) -> dict[str, Column]:
        """Those of the named columns that the block has. It can be asked only once."""
        nodes = {name: node for name, node in self._nodes.items() if name in names}
        return {
            name: column if name in self.converted else self._rules.with_nulls(column)
            for name, column in zip(nodes, self.block.columns(list(nodes.values())), strict=True)
        }

    def line_of(self, text: Column, value: str) -> int | None:
        """`Rows.line_of`."""
        kernels = parsing_kernels(text.backend)
        same = kernels.strip(text, " \t").compare("==", value).fill_null(False)
        if not len(starts := self.block.starts.filter(same)):
            return None
        (start,) = starts.slice(0, 1).to_list()
        return int(kernels.is_any_of(self._data.slice(0, start), b"\n").sum()) if start else 0
