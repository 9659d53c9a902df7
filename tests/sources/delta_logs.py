"""Delta tables with features that `deltalake` does not write."""

import base64
import json
import struct
from urllib.parse import quote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from tests.sources.support import write

_DIGITS = "0123456789"
_LOWER = "abcdefghijklmnopqrstuvwxyz"
_TO_Z85 = str.maketrans(
    f"{_DIGITS}{_LOWER.upper()}{_LOWER}!#$%&()*+-;<=>?@^_`{{|}}~",
    f"{_DIGITS}{_LOWER}{_LOWER.upper()}.-:+=^!/*?&<>()[]{{}}@%$#",
)
_MAGIC = 1681511377


def write_delta(path, data, **options):
    deltalake.write_deltalake(path, pa.table(data), **options)


def commit(root, *actions):
    version = len(list((root / "_delta_log").glob("*.json")))
    write(root / "_delta_log" / f"{version:020}.json", "\n".join(map(json.dumps, actions)))


def create(root, columns, features=None, **configuration):
    """The first commit. `columns` are types by name, or a list of fields as the log has them."""
    if isinstance(columns, dict):
        columns = [
            {"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in columns.items()
        ]
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    if features:
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        protocol |= {"readerFeatures": features, "writerFeatures": features}
    metadata = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": columns}),
        "partitionColumns": [],
        "configuration": configuration,
    }
    commit(root, {"protocol": protocol}, {"metaData": metadata})


def action(file, deleted=(), **more):
    """What an `add` or `remove` says of a file, with an inline vector of its `deleted` rows."""
    found = {"path": quote(file.name), "size": file.stat().st_size, "modificationTime": 0}
    if deleted:
        vector = struct.pack("<i", _MAGIC) + BitMap64(deleted).serialize()
        text = base64.b85encode(vector, pad=True).decode().translate(_TO_Z85)
        sizes = {"sizeInBytes": len(vector), "cardinality": len(deleted)}
        found["deletionVector"] = {"storageType": "i", "pathOrInlineDv": text, **sizes}
        found["stats"] = json.dumps({"numRecords": pq.read_metadata(file).num_rows})
    return {"partitionValues": {}, "dataChange": True, **found, **more}


def add(root, file, deleted=(), **more):
    commit(root, {"add": action(file, deleted, **more)})
