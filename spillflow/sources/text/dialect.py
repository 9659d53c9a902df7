"""How the rows of a CSV file are laid out."""

from dataclasses import dataclass

from spillflow.sources.text.records import Punctuation


@dataclass(frozen=True)
class Header:
    """A header's cells, of which the one at `key` is surely a name.

    It is `above_values` if some column holds numbers or dates, which no name could be one of.
    """

    cells: tuple[str, ...]
    key: int
    above_values: bool


@dataclass(frozen=True)
class Dialect:
    """All that decoding a file's rows needs.

    `names` has one name for each field of a row; the last `spare` of them had none in the file,
    and are columns only if they hold values. If `all_quoted`, then `""` is how null is written.
    The first fields are integers from 1 up to their `limits`. Copies of the `header` are no rows.
    With `doubtful_quotes`, nothing has shown that the file's writer quotes fields at all.
    """

    punctuation: Punctuation
    names: tuple[str, ...]
    spare: int = 0
    all_quoted: bool = False
    limits: tuple[int, ...] = ()
    header: Header | None = None
    doubtful_quotes: bool = False
