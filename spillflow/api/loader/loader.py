"""`Loader`: a dataset's rows as batches for PyTorch, JAX or NumPy."""

import dataclasses
import functools
import numbers
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, Literal, Self

from spillflow.api.dataset import Dataset
from spillflow.api.loader.batches import Arrays, FrameworkName, framework_named, require_arrays
from spillflow.api.loader.epoch import Epoch, OneThreadExecutor
from spillflow.api.loader.schedule import Share
from spillflow.api.runtime import local_backend, with_warnings
from spillflow.backend import pooled
from spillflow.core.errors import ConfigError
from spillflow.engine import Table
from spillflow.ops.schema import Schema, Tags

Batch = tuple[Arrays, Any]
"""The features by name, and the labels."""

_PART_SIZE = {"cpu": 64 * 2**20, "gpu": 512 * 2**20}


class Loader:
    """Yields `(features, labels)`. Each loop over it is an epoch, which has every row once.

    The rows are read in this process, a chunk of `parts_per_chunk` partitions at a time. `shuffle`
    deals the partitions anew for each epoch, and mixes each chunk's rows, as `seed` decides, or
    else what `seed_fn` returns for the epoch. Each of `global_size` ranks gets other rows, and
    equally many batches. `columns` and `labels` stand in for the schema's columns and its targets.
    `device` is "cpu" or the number of a GPU; by default the current GPU, if there is one.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        seed_fn: Callable[[], int] | None = None,
        parts_per_chunk: int = 2,
        global_size: int | None = None,
        global_rank: int | None = None,
        drop_last: bool = False,
        *,
        seed: int = 0,
        framework: FrameworkName = "torch",
        device: Literal["cpu"] | int | None = None,
        columns: Sequence[str] | None = None,
        labels: str | Sequence[str] | None = None,
    ) -> None:
        self.dataset = Dataset.of(dataset)
        self.batch_size = _at_least(1, "batch_size", batch_size)
        self.shuffle, self.drop_last = shuffle, drop_last
        self.global_size = _at_least(1, "global_size", 1 if global_size is None else global_size)
        self.global_rank = _at_least(0, "global_rank", global_rank or 0)
        if self.global_rank >= self.global_size or (self.global_size > 1 and global_rank is None):
            raise ConfigError(f"Should be from 0 to {self.global_size - 1}.", ("global_rank",))
        self._seed, self._seed_fn = _at_least(0, "seed", seed), seed_fn
        self._gpu = None if device in (None, "cpu") else _at_least(0, "device", device)
        cpu = self.dataset.cpu if device is None else device == "cpu"
        backend = local_backend(cpu)
        part_size = self.dataset.part_size or _PART_SIZE[backend]
        self._chunk_size = part_size * _at_least(1, "parts_per_chunk", parts_per_chunk)
        self._executor = OneThreadExecutor(backend, part_size=part_size)
        self.schema, self._labels = _chosen(self.dataset.schema, columns, labels)
        self._framework = framework_named(framework, backend)
        self._epoch = 0
        self._running: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()
        self._stepping: Generator[Batch, None, None] | None = None

    def __len__(self) -> int:
        return len(self._share)

    def __iter__(self) -> Generator[Batch, None, None]:
        batches = self._batches(self._epoch)
        self._epoch += 1
        self._running.add(batches)
        return batches

    def __next__(self) -> Batch:
        self._stepping = self._stepping or iter(self)
        try:
            return next(self._stepping)
        except BaseException:
            self._stepping = None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def set_epoch(self, epoch: int) -> None:
        """Gives the next loop the order of that epoch, from 0, as when training is resumed."""
        self._epoch = _at_least(0, "epoch", epoch)

    def peek(self) -> Batch | None:
        """The first batch of the next epoch, which still lies ahead; `None` if it has none."""
        with closing(self._batches(self._epoch)) as batches:
            return next(batches, None)

    def stop(self) -> None:
        """Ends the epochs that are under way. Leaving a `for` loop does that by itself."""
        self._stepping = None
        for batches in list(self._running):
            batches.close()

    @functools.cached_property
    def _opened(self) -> tuple[Table, list[int]]:
        """The table, and each partition's rows, which take a pass where steps may drop some."""
        executor = self._executor
        table = self.dataset.source.open(executor, self.schema.column_names).table
        if type(table) is Table and not any(part.row_filter for part in table.parts):
            return table, [part.rows for part in table.parts]
        return table, executor.compute(table.map(executor, "count", len, []), "Counting")

    @property
    def _share(self) -> Share:
        self._on_this_gpu()()
        rank = self.global_rank, self.global_size
        return Share.of(sum(self._opened[1]), self.batch_size, *rank, self.drop_last)

    def _on_this_gpu(self) -> Callable[[], None]:
        """What gives a thread the GPU of this loader, or else that of the calling thread."""
        if self._executor.backend == "cpu":
            return lambda: None
        from spillflow.backend.gpu.dlpack import device_chooser

        return device_chooser(self._gpu)

    def _batches(self, number: int) -> Generator[Batch, None, None]:
        share, (table, rows) = self._share, self._opened
        # Types that were guessed from a sample of text are final only now.
        schema = Schema(
            dataclasses.replace(column, type=table.schema.field(column.name).type)
            for column in self.schema
        )
        require_arrays(schema)
        seed = None
        if self.shuffle:
            seed = (self._seed if self._seed_fn is None else int(self._seed_fn()), number)
        size, executor, prepare = self._chunk_size, self._executor, self._on_this_gpu()
        epoch = Epoch(table, rows, executor, share, size, schema, self._framework, seed, prepare)
        with pooled(executor.backend), closing(epoch.chunks()) as chunks:
            for chunk in chunks:
                with_warnings(executor, None)
                yield from map(self._labelled, chunk)

    def _labelled(self, features: Arrays) -> Batch:
        labels = {name: features.pop(name) for name in self._labels}
        return features, labels if len(labels) > 1 else next(iter(labels.values()), None)


def _at_least(least: int, name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f"Should be a whole number from {least} up, not {value!r}.", (name,))
    return int(value)


def _chosen(
    schema: Schema, columns: Sequence[str] | None, labels: str | Sequence[str] | None
) -> tuple[Schema, list[str]]:
    """The columns to read, and the names of the labels' arrays."""
    schema = Schema(schema)
    targets = schema.select_by_tag(Tags.TARGET) if labels is None else schema.select_by_name(labels)
    chosen = Schema([*(schema if columns is None else schema.select_by_name(columns)), *targets])
    if not chosen:
        raise ConfigError("Should name a column.", ("columns",))
    require_arrays(chosen)
    parts = {True: ("__values", "__offsets"), False: ("",)}
    return chosen, [each.name + part for each in targets for part in parts[each.is_ragged]]
