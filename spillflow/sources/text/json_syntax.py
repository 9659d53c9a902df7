"""JSON Lines as the scan sees it: a column for each key that any row has."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path
from spillflow.sources import schema as schemas
from spillflow.sources.files import SourceFile, Storage
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.text.encoding import read_head
from spillflow.sources.text.json_block import (
    DeclaredTypes,
    JsonChecker,
    JsonDecoder,
    Lines,
    ObservedShape,
)
from spillflow.sources.text.json_shape import JsonShape
from spillflow.sources.text.records import Punctuation
from spillflow.sources.text.rewriting import JsonDocuments
from spillflow.sources.text.syntax import Checker, InferredTypes, Syntax, TextFile
from spillflow.sources.types import widen
from spillflow.sources.values.inference import TypeInferrer

_UNQUOTED = Punctuation(quote="")
_HINT_ROWS = 50
_BLANK = b" \t\r\n"


def _rewriting(start: bytes) -> JsonDocuments | None:
    return JsonDocuments() if JsonDocuments.needed_for(start) else None


class JsonSyntax(Syntax):
    """One JSON object on each line. Strings stay text unless a type is declared for them."""

    name = "jsonl"

    def __init__(
        self, source: SourceConfig, files: Sequence[SourceFile], prior: PriorInference
    ) -> None:
        self._source, self._previous = source, prior.types
        self._storage, self._inferrer = Storage(source.storage_options), TypeInferrer(source)
        found = [pair for pair in thread_map(self._describe, list(enumerate(files))) if pair]
        self.files = [text for text, _ in found]
        self.guesses = list(dict.fromkeys(remark for _, remarks in found for remark in remarks))

    def _describe(self, numbered: tuple[int, SourceFile]) -> tuple[TextFile, list[str]] | None:
        index, file = numbered
        head = read_head(self._storage, file, self._source.encoding, 0, _rewriting)
        if head.is_whole and not head.text.strip():
            return None
        return TextFile(
            index, head.container, head.offset, 0, None, _UNQUOTED, _BLANK
        ), head.remarks

    def _declared(self, names: Iterable[str]) -> DeclaredTypes:
        """A pattern finds the sample's keys. A later key that it matches is only converted."""
        exact = () if isinstance(self._source.dtypes, str) else self._source.dtypes
        types = schemas.declared_types(self._source, dict.fromkeys([*names, *exact]))
        parsers = {
            name: self._inferrer.declared(name, kind, None)
            for name, kind in types.items()
            if not (pa.types.is_nested(kind) or kind in (pa.string(), pa.binary()))
        }
        return DeclaredTypes(self._inferrer, parsers)

    def checker(self, samples: Sequence[tuple[TextFile, bytes]]) -> Checker:
        undeclared = DeclaredTypes(self._inferrer, {})
        parsed = [Lines(data, undeclared) for _, data in samples]
        rows = [row for lines in parsed for row in lines.rows]
        self._typed_strings = self._strings_that_look_typed(rows[:_HINT_ROWS])
        self._parsers = self._declared({name for row in rows for name in row})
        if self._parsers.parsers:
            parsed = [Lines(data, self._parsers) for _, data in samples]
        self._sampled = [
            (text, ObservedShape(lines.shape(), regular=False))
            for (text, _), lines in zip(samples, parsed, strict=True)
        ]
        shape = self._merge([])
        expected = self._stored(shape)
        for name, parser in self._parsers.parsers.items():
            if name in expected and pa.types.is_integer(expected[name]):
                expected[name] = parser.type if pa.types.is_integer(parser.type) else expected[name]
        return JsonChecker(self._parsers, shape, pa.schema(expected.items()))

    def _strings_that_look_typed(self, rows: Sequence[Mapping[str, object]]) -> list[str]:
        alike: dict[str, bool] = {}
        for row in rows:
            for name, value in row.items():
                if value is not None and alike.get(name, True):
                    alike[name] = type(value) is str and self._inferrer.looks_typed(value)
        return [name for name, typed in alike.items() if typed]

    def _merge(self, evidence: Iterable[tuple[TextFile, ObservedShape]]) -> JsonShape:
        """The sample comes first, so that the order of the columns does not depend on blocks."""
        shape = JsonShape()
        for text, seen in [*self._sampled, *evidence]:
            path = text.container.file.path
            shape.merge(seen.shape, display_path(path))
            schemas.require_few_columns(shape.size(), path)
        return shape

    def _stored(self, shape: JsonShape) -> schemas.Types:
        """The types to parse into. A declared column is parsed as text unless JSON has its type."""
        declared, stored = schemas.declared_types(self._source, shape.fields), {}
        for name, own in shape.fields.items():
            kind = declared.get(name)
            if kind is None or pa.types.is_nested(kind):
                stored[name] = own.type(name)
                continue
            native = [pa.string()]
            if pa.types.is_integer(kind):
                native = [pa.int64(), pa.uint64()]
            elif pa.types.is_floating(kind) or pa.types.is_boolean(kind):
                native = [pa.float64() if pa.types.is_floating(kind) else kind]
            stored[name] = next(filter(own.fits, native), pa.string())
        return stored

    def typing(self, evidence: Sequence[tuple[TextFile, ObservedShape]]) -> InferredTypes:
        shape = self._merge(evidence)
        stored, declared = self._stored(shape), schemas.declared_types(self._source, shape.fields)
        for name, before in self._previous.items():
            if name in stored and name not in declared and before == pa.string():
                stored[name] = before
        types = dict(stored)
        for name, before in self._previous.items():
            if name in types and widen(types[name], before) == before:
                types[name] = before
        types |= declared
        mixed = [
            name for name, own in shape.fields.items() if name not in declared and own.is_mixed()
        ]
        remark = "kept as text where no one type holds all values exactly (`dtypes`)"
        guesses = [f"{schemas.abbreviate_names(mixed)}: {remark}"] if mixed else []
        if quoted := [name for name in self._typed_strings if name not in declared]:
            remark = "like numbers or dates, but in JSON strings, so text (`dtypes`)"
            guesses.append(f"{schemas.abbreviate_names(quoted)}: {remark}")
        return InferredTypes(
            types, JsonDecoder(self._parsers, pa.schema(stored.items()), types), guesses
        )

    def is_plain(self, evidence: ObservedShape, typing: InferredTypes) -> bool:
        assert isinstance(typing.decoder, JsonDecoder)
        stored = pa.struct(typing.decoder.stored)
        return evidence.accepted or (evidence.regular and evidence.shape.fits(stored))
