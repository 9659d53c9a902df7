"""The loader's rows a second and a request's latency, beside their peers and targets.

    python benchmarks/training.py FOLDER [--files 32] [--jobs loader serving]
    python benchmarks/training.py FOLDER --cpu --files 2 --rows 500000 --workers 2

The loader's job needs PyTorch. It reads the click-log job's output, which is made once in FOLDER.
"""

import argparse
import functools
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from clicks import KEYS, NUMBERS, add_size_options, click_log
from harness import Failure, call, made, positive

from spillflow import Dataset, Workflow, ops
from spillflow.loader import Loader

BATCH_SIZE = 65_536
REQUESTS = 5_000
FIRST_REQUEST = """
import json, sys, time
started = time.perf_counter()
from spillflow import Workflow
imported = time.perf_counter()
Workflow.load(sys.argv[1]).transform(json.loads(sys.argv[2]))
print(imported - started, time.perf_counter() - started)
"""


def click_graph(keys: list[str], numbers: list[str]) -> Any:
    """The steps of yardstick.yaml."""
    filled = numbers >> ops.FillMissing() >> ops.Clip(min_value=0)
    scaled = filled >> ops.LogOp() >> ops.Normalize(out_dtype="float32")
    return (keys >> ops.Categorify(dtype="int32")) + scaled


def preprocess(source: Path, cpu: bool, folder: Path) -> None:
    """Writes the click-log job's output."""
    workflow = Workflow(click_graph(KEYS, NUMBERS) + ["label"])  # noqa: RUF005
    workflow.fit_transform(Dataset(source, cpu=cpu)).to_parquet(folder, labels=["label"])


def torch_loader(folder: Path, workers: int, device: str) -> Iterable[Any]:
    """A `DataLoader` whose workers each decode, shuffle and cut their share of the row groups."""
    import torch
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    files = sorted(folder.glob("*.parquet"))
    groups = [(file, i) for file in files for i in range(pq.read_metadata(file).num_row_groups)]
    random.Random(0).shuffle(groups)

    class RowGroups(IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            for file, group in groups[get_worker_info().id :: workers]:
                table = pq.ParquetFile(file).read_row_group(group, use_threads=False)
                order = np.random.default_rng(group).permutation(len(table))
                arrays = {name: table[name].to_numpy()[order] for name in table.column_names}
                # One tensor for each type, since each costs a handle to shared memory.
                ids = np.stack([arrays[name] for name in (*KEYS, "label")])
                numbers = np.stack([arrays[name] for name in NUMBERS])
                for start in range(0, len(table), BATCH_SIZE):
                    rows = slice(start, start + BATCH_SIZE)
                    yield [torch.from_numpy(each[:, rows].copy()) for each in (ids, numbers)]

    on_gpu = device == "cuda"
    for ids, numbers in DataLoader(RowGroups(), None, num_workers=workers, pin_memory=on_gpu):
        ids = ids.to(device, non_blocking=True)
        yield (ids[:-1], numbers.to(device, non_blocking=True)), ids[-1]


def epoch(batches: Iterable[Any]) -> tuple[float, tuple[int, int]]:
    """The seconds, and the numbers of rows and of clicks."""
    started, rows, clicks = time.perf_counter(), 0, 0
    for _, labels in batches:
        rows, clicks = rows + len(labels), clicks + labels.sum()
    totals = rows, int(clicks)  # waits for the GPU
    return time.perf_counter() - started, totals


def loader_job(arguments: argparse.Namespace) -> None:
    """Shuffled epochs of both loaders, in turn, after one of each that is not timed."""
    source = click_log(arguments.folder, arguments.files, arguments.rows)
    output = source.with_name(f"{source.name}-features")
    if not output.exists():  # in a process of its own, whose pool is gone before the timing
        flags = "--files", arguments.files, "--rows", arguments.rows, *["--cpu"] * arguments.cpu
        call(__file__, arguments.folder, "--jobs", "preprocess", *flags)
    ours = Loader(Dataset(output, cpu=arguments.cpu), BATCH_SIZE, shuffle=True)
    device = "cpu" if arguments.cpu else "cuda"
    entrants: dict[str, Callable[[], Iterable[Any]]] = {
        "Loader": lambda: ours,
        "DataLoader": functools.partial(torch_loader, output, arguments.workers, device),
    }
    runs = [
        {n: epoch(make()) for n, make in entrants.items()} for _ in range(arguments.repeats + 1)
    ]
    if len(totals := {found for run in runs for _, found in run.values()}) > 1:
        raise Failure(f"The epochs differ in their rows and clicks: {totals}")
    ((rows, _),) = totals
    speeds = {n: rows / statistics.median(run[n][0] for run in runs[1:]) for n in entrants}
    print(f"A shuffled epoch of {rows:,} rows on {device}, in batches of {BATCH_SIZE:,}")
    print(f"  Loader: {speeds['Loader'] / 1e6:.1f} M rows/s (target on a GPU: 100)")
    print(f"  DataLoader, {arguments.workers} workers: {speeds['DataLoader'] / 1e6:.1f} M rows/s")
    print(f"  Ratio: {speeds['Loader'] / speeds['DataLoader']:.1f} (target on a GPU: 10)")


def latencies(answer: Callable[[Any], Any], requests: list[Any]) -> str:
    """The median and the 99th percentile."""
    answer(requests[0])
    seconds = []
    for request in requests:
        started = time.perf_counter()
        answer(request)
        seconds.append(time.perf_counter() - started)
    median, tail = np.percentile(seconds, [50, 99]) * 1000
    return f"{median:.3f} ms, and {tail:.3f} ms at the 99th percentile"


def serving_job(_: argparse.Namespace) -> None:
    """Ten keys, half of them text, and ten numbers, of which a tenth are missing."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    draw, rows, columns = np.random.default_rng(0), 200_000, {}
    for place, (key, number) in enumerate(zip(KEYS[:10], NUMBERS, strict=False)):
        ids = pa.array(draw.zipf(1.1, rows + REQUESTS) % 10 ** (place // 2 + 2))
        columns[key] = ids.cast(pa.string()) if place % 2 else ids
        columns[number] = pa.array(draw.lognormal(size=len(ids)), mask=draw.random(len(ids)) < 0.1)
    table = pa.table(columns)
    workflow = Workflow(click_graph(KEYS[:10], NUMBERS[:10])).fit(Dataset(table[:rows], cpu=True))
    requests = table[rows:].to_pylist()
    batch = workflow.transform(Dataset(table[rows:], cpu=True)).to_arrow().to_pylist()
    if list(map(workflow.transform, requests)) != batch:
        raise Failure("The requests' answers are not the batch's.")

    def through_pandas(request: dict[str, Any]) -> Any:
        return pd.DataFrame([request]).to_dict("records")[0]

    print(f"One request of {table.num_columns} features, on one core")
    print(f"  Workflow.transform: {latencies(workflow.transform, requests)} (target: 0.2 ms)")
    print(f"  Into pandas and back: {latencies(through_pandas, requests[:1000])}")
    with tempfile.TemporaryDirectory() as folder:
        workflow.save(folder)
        imported, answered = map(
            float, call("-c", FIRST_REQUEST, folder, json.dumps(requests[0])).split()
        )
    print(f"  from spillflow import Workflow: {imported:.2f} s (target: 1 s)")
    print(f"  That, Workflow.load and the first answer: {answered:.2f} s")


def preprocess_job(arguments: argparse.Namespace) -> None:
    """Makes what the loader's job reads."""
    source = click_log(arguments.folder, arguments.files, arguments.rows)
    output = source.with_name(f"{source.name}-features")
    made(output, functools.partial(preprocess, source, arguments.cpu))


def main() -> None:
    """Serving goes last, since it confines this process to one core."""
    jobs = {"preprocess": preprocess_job, "loader": loader_job, "serving": serving_job}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the data, such as /dev/shm")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=["loader", "serving"])
    parser.add_argument("--cpu", action="store_true", help="load on the CPU")
    parser.add_argument("--workers", type=positive, default=16, help="those of the DataLoader")
    parser.add_argument("--repeats", type=positive, default=3)
    add_size_options(parser)
    arguments = parser.parse_args()
    for name, job in jobs.items():
        if name in arguments.jobs:
            job(arguments)


if __name__ == "__main__":
    main()
