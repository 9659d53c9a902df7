"""`B = D @ C.T + A + B` on tall matrices, beside a plain CuPy block loop.

    python benchmarks/matrix.py FOLDER [--rows 1600000] [--jobs pass resident capped]
    python benchmarks/matrix.py FOLDER --cpu --rows 100000

`pass` is one iteration from file to file. `resident` is an iteration on arrays that the device
holds, beside its copy bandwidth. `capped` is `pass` in a 4 GB pool. FOLDER should be in memory.
"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import (
    SPILLFLOW,
    call,
    compare,
    made,
    parse,
    peer,
    positive,
    prefect_server,
    spillflow,
    timed_work,
)

COLUMNS, BLOCK = 500, 50_000


def make(folder: Path, rows: int) -> None:
    """The four operands, and the pipeline file."""
    random = np.random.default_rng(0)
    shapes = {"A": (rows, COLUMNS), "B": (rows, COLUMNS), "C": (COLUMNS, 2), "D": (rows, 2)}
    for name, shape in shapes.items():
        random.random(out=np.lib.format.open_memmap(folder / f"{name}.npy", "w+", float, shape))
    pipeline = {
        "source": {"arrays": {name: f"{name}.npy" for name in shapes}},
        "transform": [{"op": "matrix", "assign": "B", "expr": "D @ C.T + A + B"}],
        "export": {"path": "../out"},
    }
    (folder / "matrix.yaml").write_text(json.dumps(pipeline))


def block_loop(library: str, source: Path, output: Path) -> None:
    """What one would write by hand."""
    xp = importlib.import_module(library)
    to_host = getattr(xp, "asnumpy", np.asarray)
    to_host(xp.ones((2, 2)) @ xp.ones((2, 2)) + xp.ones((2, 2)))  # start-up is not timed
    with timed_work():
        a, b, c, d = (np.load(source / f"{name}.npy", mmap_mode="r") for name in "ABCD")
        output.mkdir()
        result, c = np.lib.format.open_memmap(output / "B.npy", "w+", float, b.shape), xp.asarray(c)
        for start in range(0, len(a), BLOCK):
            rows = slice(start, start + BLOCK)
            block = xp.asarray(d[rows]) @ c.T + xp.asarray(a[rows]) + xp.asarray(b[rows])
            result[rows] = to_host(block)
        result.flush()


def copy_bandwidth(library: str) -> float:
    """Bytes read and written a second, in the best of ten copies of 1 GB."""
    xp = importlib.import_module(library)
    source, target, times = xp.ones(2**27), xp.ones(2**27), []
    for _ in range(10):
        started = time.perf_counter()
        xp.copyto(target, source)
        float(target[-1])  # waits for the device
        times.append(time.perf_counter() - started)
    return 2 * source.nbytes / min(times)


def verdict(source: Path, output: Path, iterations: int = 1) -> str:
    """Compares every 997th row with NumPy's answer."""
    a, b, d = (np.load(source / f"{name}.npy", mmap_mode="r")[::997] for name in "ABD")
    expected = b + iterations * (d @ np.load(source / "C.npy").T + a)
    np.testing.assert_allclose(np.load(output / "B.npy", mmap_mode="r")[::997], expected, 1e-11)
    return "agrees with NumPy"


def run(
    source: Path, iterations: int, settings: list[str], arguments: argparse.Namespace
) -> dict[str, float]:
    """One checked run. Prints where its time and bytes went, and gives its stages' seconds."""
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        every = [f"export.path={scratch}/out", f"transform.0.iterations={iterations}", *settings]
        flags = [word for setting in [*every, *arguments.set] for word in ("--set", setting)]
        command = "-m", "spillflow", "run", source / "matrix.yaml", "--json", *flags
        summary = json.loads(call(*command, timeout=arguments.timeout))
        facts = {key: summary[key] for key in ("timings", "workers", "traffic", "warnings")}
        agreement = verdict(source, Path(scratch, "out"), iterations)
    print(f"  {iterations} iterations: {facts}, {agreement}", flush=True)
    return dict(summary["timings"])


def resident(source: Path, library: str, arguments: argparse.Namespace) -> None:
    """With checks on both sides the workers hold the arrays, so `transform` touches no file.

    Its time still includes the check of the result.
    """
    checks = [{"array": name, "finite": True} for name in "ABD"]
    gate = f"validate={json.dumps({'checks': checks, 'output': {'checks': checks[1:2]}})}"
    stages = [
        run(source, arguments.iterations, [gate], arguments) for _ in range(arguments.repeats)
    ]
    seconds = statistics.median(each["transform"] for each in stages) / arguments.iterations
    rate = arguments.rows * (3 * COLUMNS + 2) * 8 / seconds  # A, B and D are read, and B written
    copy = float(call(__file__, "copy", library))
    print(
        f"== resident iteration: {seconds * 1000:.1f} ms, {rate / 1e9:.1f} GB/s, which is "
        f"{rate / copy:.0%} of the {copy / 1e9:.1f} GB/s of a copy"
    )


def main() -> bool:
    """Whether every run finished, with NumPy's answer."""
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = ["pass", "resident", "capped"]
    parser.add_argument("--rows", type=positive, default=1_600_000)
    parser.add_argument("--iterations", type=positive, default=1000, help="for `resident`")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    arguments = parse(parser, ["cupy", "numpy"], "numpy")
    rows, agreed = arguments.rows, True
    source = made(arguments.folder / f"matrix-{rows}", lambda folder: make(folder, rows))
    entrants = {
        SPILLFLOW: spillflow(source / "matrix.yaml", [], arguments),
        **{name: peer([__file__, "loop", name, source], arguments) for name in arguments.peers},
    }
    with prefect_server(arguments):
        if "pass" in arguments.jobs:
            agreed = compare(source.name, entrants, lambda out: verdict(source, out), arguments)
        if "resident" in arguments.jobs:
            resident(source, "numpy" if arguments.cpu else "cupy", arguments)
        if "capped" in arguments.jobs and not arguments.cpu:
            seconds = run(source, 1, ["cluster.rmm_maximum_pool_size=4GB"], arguments)["work"]
            print(f"== in a 4 GB pool: {seconds:.2f} s")
    return agreed


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["loop", library, source, output]:
            block_loop(library, Path(source), Path(output))
        case ["copy", library]:
            print(copy_bandwidth(library))
        case _:
            sys.exit(not main())
