"""Reading one partition of columnar files, on a worker."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.notes import note
from spillflow.core.errors import InputError
from spillflow.core.types import leaves, type_name
from spillflow.core.urls import display_path
from spillflow.sources.columnar.calendar import to_gregorian
from spillflow.sources.columnar.format import ColumnarFormat, Fragment
from spillflow.sources.columnar.mapping import conformed
from spillflow.sources.convert import convert
from spillflow.sources.files import wrap_read_errors
from spillflow.sources.hive import constant_column
from spillflow.sources.types import in_unit

# The range of each unit that an int96 time can exceed, and the next coarser unit.
_INT96_LIMITS = {
    "ns": ("years 1677 to 2262, which nanoseconds", "us"),
    "us": ("years -290,000 to 294,000, which microseconds", "ms"),
}


@dataclass(frozen=True)
class FragmentBatch:
    """Pieces that one call can decode, with the columns that they store, in canonical types.

    Its columns have the files' names, and `names` gives those for the dataset's. `nested` has
    the file's and the table's type of each column whose struct fields differ between them.
    """

    pieces: Sequence[Fragment]
    stored: pa.Schema
    host_only: Mapping[str, str]
    int96: Sequence[str]
    julian: Sequence[str]
    index: str | None
    names: Mapping[str, str]
    nested: Mapping[str, tuple[pa.DataType, pa.DataType]]

    @property
    def rows(self) -> int:
        """The rows of all pieces."""
        return sum(piece.rows for piece in self.pieces)


@dataclass(frozen=True)
class ColumnarReader:
    """An `engine.Reader` of the columns of `schema`."""

    format: ColumnarFormat
    schema: pa.Schema
    runs: Sequence[FragmentBatch]

    def __call__(self, backend: Backend, names: Sequence[str]) -> Frame:
        fields = [self.schema.field(name) for name in names]
        if not self.runs:
            return Frame(backend, {f.name: backend.full(None, 0, f.type) for f in fields}, 0)
        return backend.concat([self._read(backend, run, fields) for run in self.runs])

    def _read(self, backend: Backend, run: FragmentBatch, fields: Sequence[pa.Field]) -> Frame:
        self.format.storage.require_unchanged(*(piece.file for piece in run.pieces))
        wanted = {field.name for field in fields}
        names = {own: name for name, own in run.names.items() if name in wanted}
        stored = [f for f in run.stored if f.name in names and not pa.types.is_null(f.type)]
        decoded = {names[own]: each for own, each in self._decode(backend, run, stored).items()}
        for name in decoded.keys() & run.nested.keys():
            decoded[name] = _conformed(decoded[name], *run.nested[name])
        if run.index is not None and run.index in wanted:
            decoded[run.index] = backend.concat_columns([_labels(backend, p) for p in run.pieces])
        columns = {}
        for field in fields:
            if field.name not in decoded:
                runs = [(piece.folders, piece.rows) for piece in run.pieces]
                columns[field.name] = constant_column(backend, field, runs)
                continue
            try:
                columns[field.name] = convert(decoded[field.name], field.type)
            except InputError as error:
                for piece in run.pieces if len(run.pieces) > 1 else ():
                    self._read(backend, dataclasses.replace(run, pieces=[piece]), [field])
                raise InputError(
                    f"Column `{field.name}` of {display_path(run.pieces[0].file.path)} is "
                    f"{type_name(decoded[field.name].type)} and cannot be read as "
                    f"{type_name(field.type)}. {error} Declare another type under `dtypes`."
                ) from error
        return _without_deleted(Frame(backend, columns, run.rows), run.pieces)

    def _decode(
        self, backend: Backend, run: FragmentBatch, fields: list[pa.Field]
    ) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        if backend.name == "gpu":
            columns = self._on_device(run, fields)
        plain = [f for f in fields if f.name not in columns and f.name not in run.int96]
        columns |= backend.frame(self._on_host(run, plain)).columns if plain else {}
        for field in (field for field in fields if field.name in run.int96):
            if field.name not in columns:
                columns[field.name] = backend.column(self._on_host(run, [field])[0])
            self._check_int96(run, field, columns[field.name])
        for field in (field for field in fields if field.name in run.julian):
            try:
                columns[field.name] = to_gregorian(columns[field.name])
            except InputError as error:
                for piece in run.pieces if len(run.pieces) > 1 else ():
                    self._decode(backend, dataclasses.replace(run, pieces=[piece]), [field])
                path = display_path(run.pieces[0].file.path)
                raise InputError(f"Column `{field.name}` of {path} {error}") from None
        return columns

    def _on_host(self, run: FragmentBatch, fields: Sequence[pa.Field]) -> pa.Table:
        tables = []
        for piece in run.pieces:
            with wrap_read_errors(piece.file.path, self.format.title):
                tables.append(self.format.on_host(piece, pa.schema(fields)))
        return pa.concat_tables(tables)

    def _on_device(self, run: FragmentBatch, fields: Sequence[pa.Field]) -> dict[str, Column]:
        """The columns that cuDF can decode. pyarrow takes the rest, or names the corrupt file."""
        for what in {run.host_only[f.name] for f in fields if f.name in run.host_only}:
            note(f"cuDF cannot read {what}, so pyarrow decoded them on the host.")
        fields = [field for field in fields if field.name not in run.host_only]
        if not fields:
            return {}
        try:
            frame = self.format.on_device(run.pieces, pa.schema(fields))
            if frame.rows != run.rows:
                raise ValueError("it gave another number of rows than the metadata")
        except (RuntimeError, ValueError, TypeError, IndexError, OverflowError, OSError) as error:
            cause = str(error).partition("\n")[0]
            note(
                f"cuDF failed on {self.format.title} ({cause}), so pyarrow decoded it on the host."
            )
            return {}
        return frame.columns

    def _check_int96(self, run: FragmentBatch, field: pa.Field, column: Column) -> None:
        """Both decoders let an int96 time that its unit cannot hold wrap around silently.

        Milliseconds hold every one. Times past the range of nanoseconds come from writers that
        count microseconds, and wrapping leaves a remainder of nanoseconds, so a flat column without
        such a remainder need not be decoded again.
        """
        kind, coarse = field.type, in_unit(field.type, "ms")
        if kind == coarse:
            return
        if kind == pa.timestamp("ns"):
            whole_microseconds = column.cast(in_unit(kind, "us")).cast(kind)
            if not column.compare("!=", whole_microseconds).sum():
                return
        if column.backend.name == "gpu":
            note("pyarrow checked the range of int96 times on the host.")
        unit = next(leaf.unit for leaf in leaves(kind) if pa.types.is_timestamp(leaf))
        limits, coarser = _INT96_LIMITS[unit]
        fix = f'Set `dtypes: {{{field.name}: "timestamp[{coarser}]"}}`.'
        if pa.types.is_nested(kind):
            fix = "Have its writer store TIMESTAMP_MICROS instead of int96."
        for piece in run.pieces:
            alone = dataclasses.replace(run, pieces=[piece])
            try:
                self._on_host(alone, [field.with_type(coarse)])[0].cast(kind)
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"Column `{field.name}` of {display_path(piece.file.path)} has times outside "
                    f"the {limits} cannot hold. {fix}"
                ) from error


def _conformed(column: Column, stored: pa.DataType, wanted: pa.DataType) -> Column:
    if column.backend.name == "gpu":
        note("pyarrow gave struct fields their table's names on the host.")
    return column.backend.column(conformed(column.to_arrow().combine_chunks(), stored, wanted))


def _without_deleted(frame: Frame, pieces: Sequence[Fragment]) -> Frame:
    if all(piece.live is None for piece in pieces):
        return frame
    masks = [pa.repeat(True, each.rows) if each.live is None else each.live for each in pieces]
    return frame.filter(frame.backend.column(pa.concat_arrays(masks)))


def _labels(backend: Backend, piece: Fragment) -> Column:
    """The piece's share of its file's `RangeIndex`."""
    assert piece.labels is not None
    steps = backend.arange(piece.start, piece.rows).arithmetic("*", piece.labels.step)
    return steps.arithmetic("+", piece.labels.start)
