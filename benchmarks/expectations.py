"""What 80 expectations add to the click-log job, beside Great Expectations on pandas.

    python benchmarks/expectations.py FOLDER [--files 32] [--repeats 2] [--gpus N]

The arguments and the data are those of yardstick.py. All runs share one cluster. Great
Expectations gets the first `--pandas-rows` rows, in memory, with its hashing of the frame turned
off, and its results must equal Spillflow's on those rows. It runs in a process of its own while
the cluster starts, and has ended before any run is timed.
"""

import argparse
import json
import shutil
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from clicks import add_size_options, click_log
from distributed import Client

from spillflow.cluster.provision import provision_cluster
from spillflow.config.validate import ValidateConfig
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import TableRunPlan, make_plan
from spillflow.pipeline.run import TableRun
from spillflow.pipeline.session import exclusive
from spillflow.quality.gx import expectation_of
from spillflow.quality.results import RESULTS_FILE
from spillflow.quality.suite import compile_expectations
from spillflow.report.progress import Reporter
from spillflow.runtime import Runtime

PIPELINE = Path(__file__).with_name("yardstick.yaml")


def expect(name: str, **kwargs: Any) -> dict[str, Any]:
    """An entry of `validate.expectations`."""
    return {"type": f"expect_{name}", "kwargs": kwargs}


# Some rows break the ones with `mostly`, so that those need counts and examples.
EIGHTY = [
    expect("table_row_count_to_be_between", min_value=1),
    expect("column_values_to_be_in_set", column="label", value_set=[0, 1]),
    expect("column_values_to_be_between", column="I*", min_value=-1, max_value=1_000_000),
    expect("column_values_to_be_between", column="I*", min_value=0, mostly=0.5),
    expect("column_values_to_not_be_null", column="I*", mostly=0.6),
    expect("column_mean_to_be_between", column="I*", min_value=0),
    expect("column_values_to_not_be_null", column="C*", mostly=0.9),
]
ACROSS_ROWS = [
    expect("column_median_to_be_between", column="I5", min_value=0),
    expect("column_value_z_scores_to_be_less_than", column="I5", threshold=99, double_sided=True),
    expect("column_values_to_be_increasing", column="I5", mostly=0.1),
    expect("column_unique_value_count_to_be_between", column="C1", min_value=1),
    expect("column_values_to_be_unique", column="C1", mostly=0),
]


def run_job(
    settings: dict[str, Any], runtime: Runtime, whole: bool = True
) -> tuple[TableRun, float]:
    """The run, and its seconds until published; or, unless `whole`, until validated."""
    plan = make_plan(load_pipeline(PIPELINE, overrides=settings))
    assert isinstance(plan, TableRunPlan)
    plan.check()
    started = time.perf_counter()
    with exclusive(plan, runtime, Reporter()) as run:
        assert isinstance(run, TableRun)
        for stage in (run.ingest, run.validate, run.transform, run.export)[: 4 if whole else 2]:
            stage()
        seconds = time.perf_counter() - started
    if run.record.resumed or not all(outcome.success for outcome in run.record.gate.outcomes):
        sys.exit(f"This was no full, clean run: {run.record.resumed} {run.record.gate.warnings()}")
    return run, seconds


def on_pandas(file: Path) -> tuple[float, list[tuple[bool, int | None]]]:
    """Great Expectations' rows a second, and each expectation's success and unexpected count."""
    rules = compile_expectations(ValidateConfig(expectations=EIGHTY), pq.read_schema(file))
    import great_expectations as gx
    from great_expectations.execution_engine import pandas_execution_engine

    pandas_execution_engine.HASH_THRESHOLD = 0
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("frames").add_dataframe_asset("frame")
    frame = pq.read_table(file).to_pandas(ignore_metadata=True)
    batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
    placed = [
        expectation_of(stored["type"], {**stored["kwargs"], "meta": {"place": i}})
        for i, stored in enumerate(rule.expectation.stored for rule in rules)
    ]
    suite, started = gx.ExpectationSuite("clicks", placed), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        results = batch.validate(suite, result_format="BASIC").results
    rate = len(frame) / (time.perf_counter() - started)
    results = sorted(results, key=lambda result: result.expectation_config.meta["place"])
    return rate, [(each.success, each.result.get("unexpected_count")) for each in results]


def main() -> None:
    """Prints medians, and fails if the results differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_size_options(parser)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--pandas-rows", type=int, default=1_000_000)
    arguments = parser.parse_args()

    folder = arguments.folder.absolute()
    source, scratch = (
        click_log(folder, arguments.files, arguments.rows),
        folder / "expectations-out",
    )
    first = folder / "expectations-first.parquet"
    head = pq.read_table(min(source.glob("*.parquet")))[: arguments.pandas_rows]
    pq.write_table(head, first)
    base = {"source.path": str(source), "export.path": str(scratch / "out")}
    base["cluster.gpus"] = arguments.gpus
    config = load_pipeline(PIPELINE, overrides=base).config

    pool = ProcessPoolExecutor(1, get_context("spawn"))
    peer = pool.submit(on_pandas, first)
    with (
        pool,
        provision_cluster(config.cluster, config.run.lock_timeout, print) as provided,
        Client(provided.target) as client,
    ):
        runtime = Runtime.on(client, provided.spec)
        print(provided.spec.describe(), flush=True)

        def job(expectations: list[Any], whole: bool = True, **more: str) -> tuple[TableRun, float]:
            shutil.rmtree(scratch, ignore_errors=True)
            checks = {"expectations": expectations, "profile": bool(expectations)}
            return run_job({**base, "validate": checks, **more}, runtime, whole)

        job(EIGHTY, **{"source.path": str(first)})
        results = json.loads((scratch / "out" / "_spillflow" / RESULTS_FILE).read_text())["results"]
        ours = [(each["success"], each["result"].get("unexpected_count")) for each in results]
        rate, theirs = peer.result()
        first.unlink()
        if ours != theirs:
            sys.exit(f"The results differ:\n{ours}\n{theirs}")
        print(f"Great Expectations on pandas, {len(head):,} rows: {rate:,.0f} rows a second")
        gate, checked, unchecked = [], [], []
        for _ in range(arguments.repeats):
            unchecked.append(round(job([])[1], 2))
            run, seconds = job(EIGHTY)
            checked.append(round(seconds, 2))
            gate.append(run.record.timings["validate"])
        across = job(ACROSS_ROWS, whole=False)[0].record.timings["validate"]
        del run
    shutil.rmtree(scratch)

    rows = sum(pq.read_metadata(file).num_rows for file in source.glob("*.parquet"))
    stage, added = (
        statistics.median(gate),
        statistics.median(checked) - statistics.median(unchecked),
    )
    print(f"{len(ours)} expectations and the profile, on {rows:,} rows")
    print(f"  validate stage: {stage:.2f} s (runs {gate}), {rows / stage:,.0f} rows a second")
    print(f"  {rows / stage / rate:,.0f} times Great Expectations' rate")
    print(f"  added to the job: {added:.2f} s (with {checked}, without {unchecked})")
    print(f"median, z-score, increasing, distinct count and unique: {across:.2f} s", flush=True)


if __name__ == "__main__":
    main()
