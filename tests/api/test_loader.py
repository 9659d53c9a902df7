import gc
import itertools
import threading
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import Dataset, Workflow, ops
from spillflow.api.loader.epoch import Epoch
from spillflow.api.loader.schedule import Share
from spillflow.core.errors import ConfigError, InputError
from spillflow.loader import Loader

ROWS = pa.table(
    {
        "n": range(103),
        "half": pa.array([n / 2 for n in range(103)], pa.float32()),
        "list": [[n] * (n % 4) for n in range(103)],
    }
)


@pytest.fixture
def cpu(backend_name):
    return backend_name == "cpu"


@pytest.fixture
def data(cpu, tmp_path):
    """Partitions of 10 rows, of which a chunk has one or two."""
    pq.write_table(ROWS, tmp_path / "rows.parquet", row_group_size=10)
    rows = Dataset(tmp_path / "rows.parquet", part_size=400, cpu=cpu)
    assert rows.npartitions > 5
    return rows


def loader(data, batch_size, **options):
    return Loader(data, batch_size, framework="numpy", **options)


def numbers(batches):
    """Each batch's rows, after checking that their columns have stayed together."""
    found = []
    for features, _ in batches:
        n = features["n"]
        assert features["half"].tolist() == (n / 2).tolist()
        assert features["list__values"].tolist() == np.repeat(n, n % 4).tolist()
        assert features["list__offsets"].tolist() == [0, *np.cumsum(n % 4)]
        found.append(n.tolist())
    return found


def flat(batches):
    return list(itertools.chain.from_iterable(numbers(batches)))


@pytest.mark.parametrize("size", [1, 7, 10, 45, 103, 500])
def test_batches_are_whole_across_partitions_and_in_order(data, size):
    batches = loader(data, size)
    assert numbers(batches) == [list(range(i, min(i + size, 103))) for i in range(0, 103, size)]
    assert len(batches) == -(-103 // size)
    assert flat(loader(data, size, drop_last=True)) == list(range(103 // size * size))


def test_each_epoch_has_every_row_once_in_an_order_that_the_seed_fixes(data):
    batches = loader(data, 8, shuffle=True, seed=1)
    first, second = flat(batches), flat(batches)
    assert sorted(first) == sorted(second) == list(range(103))
    assert first != second
    assert sum(abs(a - b) == 1 for a, b in itertools.pairwise(first)) < 35
    resumed = loader(data, 8, shuffle=True, seed=1)
    resumed.set_epoch(1)
    assert flat([resumed.peek()]) == second[:8]
    assert flat(resumed) == second != flat(loader(data, 8, shuffle=True, seed=2))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("ranks", "size"), [(2, 17), (3, 2), (5, 64)])
def test_ranks_share_the_rows_and_get_equally_many_batches(data, shuffle, ranks, size):
    kept = Workflow(["*"] >> ops.Filter("n < 20 or n >= 40 or n = 33")).transform(data)
    for rows, expected in ((data, range(103)), (kept, [*range(20), 33, *range(40, 103)])):
        loaders = [
            loader(rows, size, shuffle=shuffle, global_rank=rank, global_size=ranks)
            for rank in range(ranks)
        ]
        shares = list(map(numbers, loaders))
        assert {*map(len, shares), *map(len, loaders)} == {len(shares[0])}
        assert sorted(n for share in shares for batch in share for n in batch) == list(expected)


def test_shares_are_even_for_any_numbers():
    for rows, size, ranks in itertools.product(range(40), range(1, 7), range(1, 6)):
        dropped = [Share.of(rows, size, rank, ranks, True) for rank in range(ranks)]
        assert {len(each) for each in dropped} == {rows // ranks // size}
        assert all(a.stop <= b.start for a, b in itertools.pairwise(dropped))
        if rows % ranks and (size == 1 or rows < ranks):
            with pytest.raises(ConfigError, match="drop_last"):
                Share.of(rows, size, 0, ranks, False)
            continue
        shares = [Share.of(rows, size, rank, ranks, False) for rank in range(ranks)]
        assert len(set(map(len, shares))) == 1
        assert [0, *(each.stop for each in shares)] == [*(each.start for each in shares), rows]
        assert all(0 < each.size(i) <= size for each in shares for i in range(len(each)))


def test_labels_and_lists_of_one_length_follow_the_schema(data):
    padded = ["list"] >> ops.ListSlice(2, pad=True)
    one = Workflow(padded + (["n"] >> ops.AddTags("target")) + ["half"]).transform(data)
    features, labels = next(iter(loader(one, 3)))
    assert (features["list"].tolist(), labels.tolist()) == ([[0, 0], [1, 0], [2, 2]], [0, 1, 2])
    assert (list(features), features["half"].dtype) == (["list", "half"], np.float32)
    features, labels = loader(data, 3, columns=[], labels=["half", "n"]).peek()
    assert (features, list(labels)) == ({}, ["half", "n"])
    assert loader(data, 3).peek()[1] is None


def test_next_steps_through_an_epoch_and_then_starts_another(data):
    with loader(data, 60) as batches:
        assert [len(next(batches)[0]["n"]) for _ in range(2)] == [60, 43]
        assert next(batches, None) is None
        assert next(batches)[0]["n"][0] == 0
    assert not threads()


def threads():
    return [each for each in threading.enumerate() if each.name.startswith("spillflow-loader")]


def test_one_chunk_is_read_ahead_and_leaving_frees_it_and_the_threads(data, monkeypatch):
    frames, read, before = [], Epoch._batches, threading.active_count()

    def watched(*arguments):
        frames.append(weakref.ref(frame := read(*arguments)))
        return frame

    monkeypatch.setattr(Epoch, "_batches", watched)
    gc.disable()
    try:
        for features, _ in loader(data, 2, shuffle=True):
            assert threads()
            batch = weakref.ref(features.pop("n").base)
            break
        assert (len(frames), threading.active_count()) == (2, before)
        assert [each() for each in (*frames, batch)] == [None] * 3
    finally:
        gc.enable()


def test_missing_floats_are_nan_and_missing_lists_are_empty(cpu):
    rows = Dataset(pa.table({"x": [None, 1.0], "l": [None, [True]]}), cpu=cpu)
    features, _ = loader(rows, 2).peek()
    assert np.isnan(features["x"]).tolist() == [True, False]
    assert (features["l__values"].tolist(), features["l__offsets"].tolist()) == ([True], [0, 0, 1])
    assert list(loader(Dataset(ROWS[:0], cpu=cpu), 2)) == []


def test_what_no_array_holds_is_refused(cpu):
    with pytest.raises(ConfigError, match="`text` is string"):
        loader(Dataset(pa.table({"text": ["a"]}), cpu=cpu), 2)
    with pytest.raises(InputError, match="`n` has nulls"):
        list(loader(Dataset(pa.table({"n": [1, None]}), cpu=cpu), 2))
    assert not threads()
    counted = Workflow(["l"] >> ops.ValueCount()).fit(Dataset(pa.table({"l": [[1, 2]]}), cpu=cpu))
    with pytest.raises(InputError, match="has lists of 2"):
        list(loader(counted.transform(Dataset(pa.table({"l": [[1], [1, 2, 3]]}), cpu=cpu)), 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"global_size": 2}, "global_rank"),
        ({"global_size": 2, "global_rank": 2}, "global_rank"),
        ({"framework": "pytorch"}, "Did you mean `torch`"),
        ({"labels": "m"}, "No column is named `m`"),
    ],
)
def test_wrong_arguments_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Loader(Dataset(ROWS, cpu=True), **{"batch_size": 2, "framework": "numpy", **options})


def test_torch_gets_tensors_where_the_rows_are(data, cpu):
    torch = pytest.importorskip("torch", reason="PyTorch is not a dependency")
    expected = loader(data, 8, shuffle=True)
    for (features, _), (arrays, _) in zip(Loader(data, 8, shuffle=True), expected, strict=True):
        for name, array in arrays.items():
            assert features[name].is_cuda != cpu
            torch.testing.assert_close(features[name].cpu(), torch.from_numpy(array))


def test_jax_gets_arrays_and_no_number_is_cut(data, cpu):
    jax = pytest.importorskip("jax", reason="JAX is not a dependency")
    batches = list(Loader(data, 40, shuffle=True, framework="jax"))
    assert isinstance(batches[0][0]["n"], jax.Array)
    on_host = [({name: np.asarray(a) for name, a in each.items()}, None) for each, _ in batches]
    assert numbers(on_host) == numbers(loader(data, 40, shuffle=True))
    with pytest.raises(InputError, match="jax_enable_x64"):
        Loader(Dataset(pa.table({"n": [2**40]}), cpu=cpu), 1, framework="jax").peek()
