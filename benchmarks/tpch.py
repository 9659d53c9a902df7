"""TPC-H queries 1 and 3 through `spillflow run`, beside their peers on the same data.

    python benchmarks/tpch.py FOLDER [--scale 30] [--queries q1 q3]
    python benchmarks/tpch.py FOLDER --cpu --scale 0.1

The pipelines are the examples in conf/pipelines, and `tpchgen-cli` makes the data. These are not
audited TPC-H results.
"""

import argparse
import hashlib
import math
import shutil
import subprocess
import sys
import sysconfig
from decimal import Decimal
from pathlib import Path

import pyarrow.dataset as ds
from harness import SPILLFLOW, compare, made, parse, peer, prefect_server, spillflow
from tpch_peers import PEERS, TABLES

PIPELINES = Path(__file__).parents[1] / "conf" / "pipelines"


def digest(output: Path) -> str:
    """Of the rows in their order, with numbers to eight digits whatever their type."""

    def shown(value: object) -> str:
        # A decimal can lie just between two roundings, where floats would disagree. Times pi, not.
        return f"{float(value) * math.pi:.7e}" if isinstance(value, Decimal | float) else str(value)

    rows = [list(map(shown, row.values())) for row in ds.dataset(output).to_table().to_pylist()]
    return f"rows={len(rows)} values={hashlib.sha256(repr(rows).encode()).hexdigest()[:12]}"


def main() -> bool:
    """Whether every run finished, with equal digests."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=30, help="TPC-H's scale factor")
    parser.add_argument("--queries", nargs="+", choices=["q1", "q3"], default=["q1", "q3"])
    arguments = parse(parser, list(PEERS), "duckdb")
    if not 0 < arguments.scale < math.inf:
        parser.error("--scale should be above 0")

    def generate(folder: Path) -> None:
        scripts = sysconfig.get_path("scripts")
        program = shutil.which("tpchgen-cli", path=scripts) or shutil.which("tpchgen-cli")
        if program is None:
            sys.exit("The data needs tpchgen-cli, which is in the `dev` extra. Install it.")
        flags = f"--scale-factor={arguments.scale:g}", f"--tables={','.join(TABLES)}"
        subprocess.run([program, "parquet", *flags, f"--output-dir={folder}"], check=True)

    data = made(arguments.folder / f"tpch-{arguments.scale:g}", generate)
    script, outcomes = Path(__file__).with_name("tpch_peers.py"), []
    with prefect_server(arguments):
        for query in arguments.queries:
            paths = [f"source.path={data / 'lineitem.parquet'}"]
            if query == "q3":
                paths += [f"sources.{name}.path={data / name}.parquet" for name in TABLES[1:]]
            entrants = {
                SPILLFLOW: spillflow(PIPELINES / f"tpch-{query}.yaml", paths, arguments),
                **{name: peer([script, name, query, data], arguments) for name in arguments.peers},
            }
            outcomes.append(compare(f"{data.name} {query}", entrants, digest, arguments))
    return all(outcomes)


if __name__ == "__main__":
    sys.exit(not main())
