"""ORC: read by stripe, on either backend."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.orc as orc

from spillflow.backend import Frame
from spillflow.core.types import leaves
from spillflow.sources.columnar.format import (
    ColumnarFormat,
    FileLayout,
    Footer,
    Fragment,
    RowGroup,
    measure,
)
from spillflow.sources.files import SourceFile
from spillflow.sources.schema import abbreviate_names
from spillflow.sources.types import fixed_width


class Orc(ColumnarFormat):
    """ORC files. pyarrow only tells a stripe's size by decoding it, which the workers do."""

    name = "orc"
    title = "ORC"

    def footer(self, file: SourceFile) -> Footer:
        with self.storage.open(file.path) as opened:
            reader = orc.ORCFile(opened)
            schema, rows = reader.schema.remove_metadata(), reader.nrows
        # cuDF shifts a time by its writer's zone, where pyarrow keeps the time on the clock.
        host_only = tuple(
            (field.name, "ORC timestamps as pyarrow does")
            for field in schema
            if _has_timestamps(field.type)
        )
        return Footer(FileLayout(schema, host_only=host_only), rows, None)

    def groups(self, file: SourceFile, rows: int | None = None) -> Sequence[RowGroup]:
        with self.storage.open(file.path) as opened:
            reader = orc.ORCFile(opened)
            variable = [i for i, kind in enumerate(reader.schema.types) if not fixed_width(kind)]
            stripes = (_stripe(reader, i, variable or [0]) for i in range(reader.nstripes))
            return measure(stripes, rows)

    def batches(self, piece: Fragment, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self.storage.open(piece.file.path) as opened:
            reader = orc.ORCFile(opened)
            columns = [reader.schema.get_field_index(name) for name in schema.names]
            yield from (_stripe(reader, i, columns) for i in piece.groups)

    def on_device(self, pieces: Sequence[Fragment], schema: pa.Schema) -> Frame:
        from spillflow.backend.gpu.read import read_orc

        frames = []
        for piece in pieces:
            with self.storage.local(piece.file) as path:
                stripes = read_orc(path, schema, piece.groups)
            frames.append(stripes.slice(piece.skip, piece.skip + piece.rows))
        return frames[0].backend.concat(frames)


def _stripe(reader: orc.ORCFile, number: int, columns: Sequence[int]) -> pa.RecordBatch:
    names = [reader.schema.field(i).name for i in columns]
    # A name with a dot would be taken for a path into a struct.
    try:
        return reader.read_stripe(number, None if any("." in name for name in names) else names)
    except pa.ArrowInvalid as error:
        if "out of range for nanosecond" not in str(error):
            raise
        timed = [field.name for field in reader.schema if _has_timestamps(field.type)]
        problem = (
            f"{abbreviate_names(timed)} holds times outside the years 1677 to 2262, which pyarrow "
            "cannot"
        )
        raise OverflowError(f"{problem} read from ORC. Convert the file to Parquet.") from error


def _has_timestamps(kind: pa.DataType) -> bool:
    return any(map(pa.types.is_timestamp, leaves(kind)))
