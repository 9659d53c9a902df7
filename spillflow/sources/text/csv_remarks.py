"""Telling the user why a column of CSV is read as it is."""

import itertools
import re
from collections.abc import Sequence

from spillflow.backend import Column
from spillflow.config.source import SourceConfig
from spillflow.core.urls import display_path
from spillflow.sources.text.csv_rows import Rows
from spillflow.sources.text.syntax import TextFile
from spillflow.sources.values.inference import (
    DRESSED_NUMBER,
    InferredType,
    TypeEvidence,
    TypeInferrer,
    example,
)

_HINT_ROWS = 200
_LEADING_ZERO = re.compile(r"\s*0[0-9]+\s*")
_TOTAL = re.compile(r"\s*(?:grand )?(?:totale?s?|sum(?:me)?|gesamt):?\s*", re.IGNORECASE)
_SHORT_DATE = re.compile(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{2}(?: .*)?")


class Sample:
    """The first rows of some files, as the text of each column."""

    def __init__(
        self, source: SourceConfig, inferrer: TypeInferrer, files: Sequence[tuple[TextFile, Rows]]
    ) -> None:
        self._source, self._inferrer = source, inferrer
        self._parts: dict[str, list[tuple[TextFile, Rows, Column]]] = {}
        for text, rows in files:
            for name, values in rows.texts(set(text.layout.names)):
                self._parts.setdefault(name, []).append((text, rows, values))
        self.columns = {
            name: parts[0][2].backend.concat_columns([values for _, _, values in parts])
            for name, parts in self._parts.items()
        }

    def total_row(self) -> str | None:
        """The label in the last row, if it is like that of a spreadsheet's totals."""
        for values in itertools.islice(self.columns.values(), 2):
            for label in values.slice(max(0, len(values) - 1), len(values)).to_list():
                if label and _TOTAL.fullmatch(label):
                    return str(label)
        return None

    def remarks(self, name: str, choice: InferredType, seen: TypeEvidence) -> list[str]:
        """What is worth telling of a column whose type was guessed."""
        if choice.ambiguous:
            return [f"{'undecided' if choice.parser else 'kept as text'}, since {choice.remark}"]
        if choice.parser is not None:
            marker = f"{example(seen.marker)} is null (`null_values`)" if seen.marker else ""
            return list(filter(None, [choice.remark, marker]))
        if not seen.has_values and not seen.marker:
            return ["no values, so text (`dtypes`)"]
        if seen.counterexample is not None and seen.place is not None:
            return [_stray_value(seen.counterexample, f" on {seen.place}")]
        return self._why_text(name, seen)

    def _why_text(self, name: str, seen: TypeEvidence) -> list[str]:
        """What keeps a column that looks like numbers or dates from being read as such."""
        sample = self.columns[name].to_arrow().drop_null() if name in self.columns else []
        texts = [value.as_py() for value in sample[:_HINT_ROWS]]
        tidy = self._inferrer.tidy(self.columns[name]).to_arrow().drop_null() if texts else []
        values = [value.as_py() for value in tidy[:_HINT_ROWS]]
        if not values:
            return []
        if any(map(_LEADING_ZERO.fullmatch, values)) and all(map(str.isdigit, values)):
            return ["text, to keep the leading zeros (`dtypes`)"]
        if all(map(_SHORT_DATE.fullmatch, values)) and not self._source.date_order:
            return ["text. If these are dates with two-digit years, set `date_order`"]
        others = [value for value in values if not self._inferrer.looks_typed(value)]
        if not others and seen.candidates:
            return []
        if not others:
            odd = seen.counterexample or values[0]
            return [
                f"text, since {example(odd)}{self._where(name, odd)} is unlike the other values"
            ]
        plain = [value for value in others if not DRESSED_NUMBER.fullmatch(value)]
        if len(plain) <= len(values) / 2:
            return [_stray_value(others[0], self._where(name, others[0]))]
        if any(text != text.strip(" ") for text in texts) and self._source.trim is None:
            return ["the spaces around values are kept (`trim`)"]
        return []

    def _where(self, name: str, value: str) -> str:
        for text, rows, values in self._parts[name]:
            if (line := rows.line_of(values, value)) is not None:
                return (
                    f" on line {text.lines_before + line + 1} of "
                    f"{display_path(text.container.file.path)}"
                )
        return ""


def _stray_value(value: str, where: str) -> str:
    found = example(value) + where
    if DRESSED_NUMBER.fullmatch(value):
        return f"text, since {found} is not a plain number"
    if value.lstrip("-").isdigit():
        return f"text, to keep every digit of {found} (`dtypes`)"
    return f"text because of {found}. If that stands for no value, add it to `null_values`"
