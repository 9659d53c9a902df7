"""Weighing whether a row of a CSV file names the columns, or is one of their rows."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from spillflow.sources.values.inference import DRESSED_NUMBER, example

Cells = Sequence[str]
LooksTyped = Callable[[str], bool]

VOTING_ROWS = 20
_MOST_COLUMNS = 200
_FEW_ROWS = 5
_YEAR = re.compile(r"(?:1[89]|20|21)[0-9]{2}(?:\W.*)?")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_HEX_ID = re.compile(r"[0-9a-f]{8,}")
_PLACEHOLDER = re.compile(r"[-?*.\u2013\u2014]+")
_INDEX_LABEL = re.compile(r"-?[0-9]+|[0-9]{4}-[0-9]{2}.*")
_FORMS_OF_TEXT = (
    re.compile(r"[^@\s]+@[^@\s]+\.\w+"),
    re.compile(r"\w+://\S+"),
    re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
    re.compile(r"[0-9]{1,2}:[0-9]{2}(?::[0-9.]+)?"),
    re.compile(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{2}"),
    re.compile(r"[A-Z]{1,5}-?[0-9]{3,}|#[0-9]+"),
    DRESSED_NUMBER,
)


class HeaderDetector:
    """Compares a row with the `body` of rows below it."""

    def __init__(self, looks_typed: LooksTyped, nulls: Collection[str]) -> None:
        self._looks_typed, self._nulls = functools.cache(looks_typed), nulls

    def is_value(self, cell: str) -> bool:
        """Whether it is a number, a date, a boolean or an id."""
        return cell.isdigit() or bool(_HEX_ID.fullmatch(cell)) or self._looks_typed(cell)

    def _columns(self, row: Cells, body: Sequence[Cells]) -> Iterator[tuple[str, list[str]]]:
        """Each cell, with the values below it. Another copy of a header gives none."""
        if len(row) > 1:
            names = sorted(cell.strip(" \ufeff") for cell in row)
            is_copy = (sorted(cell.strip(' \ufeff"') for cell in later) == names for later in body)
            body = [later for later, copy in zip(body, is_copy, strict=True) if not copy] or body
        for i, cell in enumerate(row[:_MOST_COLUMNS]):
            below = (later[i].strip() for later in body if i < len(later))
            yield cell.strip(), [value for value in below if value not in self._nulls]

    def _are_typed(self, values: Sequence[str]) -> bool:
        return sum(map(self.is_value, values[:VOTING_ROWS])) > len(values[:VOTING_ROWS]) / 2

    def votes(self, row: Cells, body: Sequence[Cells]) -> tuple[int, int]:
        """How many of the row's cells look like names of what is below, and how many like data."""
        names = values = 0
        years = []
        for cell, below in self._columns(row, body[:VOTING_ROWS]):
            if cell in self._nulls:
                continue
            if self.is_value(cell):
                values += 1
                if _YEAR.fullmatch(cell):
                    years.append(cell)
            elif self._are_typed(below) and not _PLACEHOLDER.fullmatch(cell):
                names += len(row) == 1 or cell not in below
        # A wide table has a column for each year or date, or pandas' numbers for names.
        by_year = len(years) == values > 1 and years == sorted(set(years))
        by_year = by_year and not any(
            _YEAR.fullmatch(cell.strip()) for later in body[:1] for cell in later[-1:]
        )
        return (names + 1, 0) if by_year else (names, values)

    def may_be_dirty_data(self, row: Cells) -> bool:
        """Whether a row of both names and values starts with a value, and has mostly such.

        Numbers that name columns rise, as in `0,1,2,label`.
        """
        cells = [cell.strip() for cell in row[:_MOST_COLUMNS] if cell.strip() not in self._nulls]
        values = list(filter(self.is_value, cells))
        if 2 * len(values) <= len(cells) or values[0] != cells[0]:
            return False
        if not all(map(_NUMBER.fullmatch, values)):
            return True
        rising = all(float(a) < float(b) for a, b in itertools.pairwise(values))
        return not (rising and (len(values) > 2 or all(map(str.isdigit, values))))

    def signs_of_data(self, row: Cells, body: Sequence[Cells]) -> tuple[bool, list[str]]:
        """For a row without votes: whether it is surely data, and each sign that it may be."""
        sure, recurring, signs = False, 0, []
        leading = True
        for cell, below in self._columns(row, body):
            leading = leading and not cell
            if not below:
                continue
            if not cell:
                # pandas and R leave the first names empty, above a frame's index.
                if self._are_typed(below) and not (leading and _INDEX_LABEL.fullmatch(below[0])):
                    signs.append(f"it has an empty field above {example(below[0])}")
            elif cell in self._nulls or _PLACEHOLDER.fullmatch(cell):
                sure = sure or self._are_typed(below)
            elif any(form.fullmatch(cell) and form.fullmatch(below[0]) for form in _FORMS_OF_TEXT):
                sure = True
            elif cell in below and (len(below) < _FEW_ROWS or len(set(below)) < len(below)):
                recurring += 1
                signs.append(f"its {example(cell)} is also a value of that column")
        return sure or recurring > 1, signs
