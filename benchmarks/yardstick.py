"""The click-log job through `spillflow run`, beside its peers on the same data.

    python benchmarks/yardstick.py FOLDER [--files 32] [--keys text]
    python benchmarks/yardstick.py FOLDER --cpu --cores 2 --files 8 --rows 1000000

FOLDER should be in memory, as /dev/shm is. Each timing is of a new process with a new output.
"""

import argparse
import sys
from pathlib import Path

from clicks import add_size_options, click_log, digest
from clicks_peers import PEERS
from harness import SPILLFLOW, compare, parse, peer, prefect_server, spillflow

PIPELINE = Path(__file__).with_name("yardstick.yaml")
PEERS_SCRIPT = Path(__file__).with_name("clicks_peers.py")


def main() -> bool:
    """Whether every run finished, with equal digests."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_size_options(parser)
    parser.add_argument("--keys", choices=["int", "text"], default="int")
    arguments = parse(parser, list(PEERS), "duckdb")
    source = click_log(arguments.folder, arguments.files, arguments.rows, arguments.keys)
    entrants = {
        SPILLFLOW: spillflow(PIPELINE, [f"source.path={source}"], arguments),
        **{name: peer([PEERS_SCRIPT, name, source], arguments) for name in arguments.peers},
    }
    with prefect_server(arguments):
        return compare(source.name, entrants, digest, arguments)


if __name__ == "__main__":
    sys.exit(not main())
