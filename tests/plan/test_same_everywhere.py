"""Random chains of steps give one answer, whatever the backend, partitions and workers."""

import random

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client

from spillflow.engine import Executor
from spillflow.engine.shuffle import shuffle_rows
from tests.support import assert_tables_equal, fit_steps, partitioned

RESHAPING = [
    {"op": "filter", "where": "x is null or x > -1"},
    {"op": "join", "source": "other", "on": "k", "how": "left"},
    {"op": "deduplicate", "columns": ["k", "s", "y"]},
    {"op": "sort", "by": ["s", "k"], "descending": [True, False]},
    {"op": "difference_lag", "columns": "x", "partition_cols": "y", "shift": [1, -2]},
    {"op": "explode", "columns": "parts", "keep_empty": True},
    {"op": "list_slice", "columns": "tags", "start": -2},
]
LEARNING = [
    {"op": "target_encoding", "columns": [["k", "s"], "k"], "target": "y", "drop_folds": False},
    {"op": "join_groupby", "columns": "s", "cont_cols": "x", "stats": ["count", "mean", "std"]},
    {"op": "categorify", "columns": ["s", "tags"], "freq_threshold": 9, "num_buckets": 3},
    {"op": "hashed_cross", "columns": ["k", "s"], "num_buckets": 97},
    {"op": "hash_bucket", "columns": "big", "num_buckets": 97},
    {"op": "fill_median", "columns": "x"},
    {"op": "normalize", "columns": "x"},
    {"op": "reduce_dtype_size", "columns": "y"},
]


def case(seed):
    rng, chooser = np.random.default_rng(seed), random.Random(seed)

    def column(values):
        return pa.array(values, mask=rng.random(len(values)) < 0.1)

    def words(count):
        return [f"w{n}" for n in rng.zipf(1.6, count) % 20]

    data = {
        "k": column(rng.integers(0, 9, 240)),
        "s": column(words(240)),
        "x": column(rng.normal(size=240)),
        "y": rng.integers(0, 2, 240),
        "big": column(rng.integers(2**60, 2**62, 240)),
        "tags": [words(n) for n in rng.integers(0, 4, 240)],
        "parts": [words(n) for n in rng.integers(0, 3, 240)],
    }
    other = {"k": rng.integers(0, 12, 14), "label": words(14)}
    split = [{"op": "train_valid_split", "valid_fraction": 0.3, "seed": seed}] * (seed % 2)
    later = [*chooser.sample(LEARNING, 5), *chooser.sample(RESHAPING, 4)]
    chooser.shuffle(later)
    return data, {"other": other}, [*split, *later]


def answer(executor, seed, parts):
    data, sources, steps = case(seed)
    fitted = fit_steps(executor, steps, data, parts, sources)
    output = fitted.transform(partitioned(data, parts + 1))
    return shuffle_rows(output, executor, seed).to_arrow(executor)


@pytest.mark.parametrize("seed", range(12))
def test_backends_and_partitions_agree(executor, seed):
    executor.part_size = 100 if seed % 3 else 2**30
    result = answer(executor, seed, parts=2 + seed % 5)
    assert result.num_rows > 20
    assert_tables_equal(result, answer(Executor("cpu"), seed, parts=1), 1e-6)


@pytest.mark.ops
def test_worker_processes_agree_with_one_process():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**options, dashboard_address=None, set_as_default=False) as client:
        for seed in range(2):
            spread = answer(Executor("cpu", client, part_size=100), seed, parts=3)
            assert_tables_equal(spread, answer(Executor("cpu"), seed, parts=1), 1e-6)
