"""The click-log job on Criteo-style TSV with hex keys, beside its peers on the same files.

    python benchmarks/criteo.py FOLDER [--files 32]
    python benchmarks/criteo.py FOLDER --cpu --files 2 --rows 100000

The arguments are those of yardstick.py, whose data is written out again as text: tabs, no header,
nothing for a null, and eight hex digits for a key. A file of 4 M rows takes about 1.1 GB.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from clicks import KEYS, NAMES, add_size_options, click_log, digest
from clicks_peers import TEXT_PEERS
from harness import SPILLFLOW, compare, made, parse, peer, prefect_server, spillflow
from yardstick import PEERS_SCRIPT, PIPELINE

SOURCE = {
    "format": "tsv",
    "header": False,
    "names": NAMES,
    "dtypes": {"label": "int32", "I*": "int32", "C*": "string"},
}


def as_hex(keys: pa.Array) -> pa.Array:
    """Each 32-bit key as eight hex digits."""
    digits = keys.fill_null(0).to_numpy().astype(">i4").tobytes().hex().encode()
    nulls = keys.is_null().to_numpy(zero_copy_only=False)
    return pa.array(np.frombuffer(digits, "S8"), mask=nulls).cast(pa.string())


def write_text(source: Path, target: Path) -> None:
    """One Parquet file as TSV."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with target.open("wb") as sink:
        for batch in pq.ParquetFile(source).iter_batches(2**18):
            columns = [as_hex(batch[name]) if name in KEYS else batch[name] for name in NAMES]
            pyarrow.csv.write_csv(pa.record_batch(columns, NAMES), sink, options)


def main() -> bool:
    """Whether every run finished, with equal digests."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_size_options(parser)
    arguments = parse(parser, TEXT_PEERS, "duckdb")
    parquet = click_log(arguments.folder, arguments.files, arguments.rows)

    def convert(folder: Path) -> None:
        files = sorted(parquet.glob("*.parquet"))
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            list(threads.map(write_text, files, [folder / f"{each.stem}.tsv" for each in files]))

    source = made(parquet.with_name(parquet.name.replace("-int-", "-tsv-")), convert)
    settings = [f"source={json.dumps({'path': str(source), **SOURCE})}"]
    entrants = {
        SPILLFLOW: spillflow(PIPELINE, settings, arguments),
        **{name: peer([PEERS_SCRIPT, name, source], arguments) for name in arguments.peers},
    }
    with prefect_server(arguments):
        return compare(source.name, entrants, digest, arguments)


if __name__ == "__main__":
    sys.exit(not main())
