"""Where tasks run."""

import functools
import pickle
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dask.base import annotate, get_scheduler
from dask.delayed import Delayed
from distributed import Client, Future

from spillflow.backend import BackendName, get_backend
from spillflow.backend.notes import notes_for, take_counts, take_notes
from spillflow.backend.timing import Phase, phase, take_seconds, timed_task
from spillflow.core.errors import SpillflowError
from spillflow.engine.futures import as_completed, gather
from spillflow.engine.progress import Progress
from spillflow.engine.tasks import Placement, Task, annotations_of, fuse, graph_of
from spillflow.engine.watchdog import SECONDS_TO_ANSWER
from spillflow.memory.metrics import Usage, sum_metrics
from spillflow.memory.pressure import retry_on_oom
from spillflow.memory.spillable import current_store, make_spillable, pin_scope, take_usage, unspill

_WORTH_A_THREAD = {"cpu": 8 * 2**20, "gpu": 256 * 2**20}
_THREADS_TO_FILL_A_GPU = 2


def _run(
    name: BackendName,
    owner: str,
    timing: tuple[str | None, Phase],
    function: Callable[..., Any],
    *inputs: Any,
) -> Any:
    backend = get_backend(name)
    backend.synchronize()

    def attempt() -> Any:
        with timed_task(*timing):
            try:
                with notes_for(owner), pin_scope():
                    with phase("load"):
                        fetched = list(map(unspill, inputs))
                    return make_spillable(function(backend, *fetched))
            finally:
                backend.synchronize()

    try:
        return retry_on_oom(attempt, _explain_lack_of_room, on_gpu=name == "gpu")
    except SpillflowError as error:
        _cut_unsendable_links(error)
        raise


def _cut_unsendable_links(error: BaseException) -> None:
    """Dask sends a bare `Exception` in place of one whose chain of causes cannot be pickled."""
    if error.__suppress_context__:
        error.__context__ = None
    for link in ("__cause__", "__context__"):
        if (earlier := getattr(error, link)) is not None:
            try:
                pickle.loads(pickle.dumps(earlier))
            except Exception:
                setattr(error, link, None)
            else:
                _cut_unsendable_links(earlier)


def _explain_lack_of_room() -> None:
    """Raises if the store could still spill, but has nowhere left to spill to."""
    if (store := current_store()) is not None:
        store.make_room(1)


def _nothing(_: Any) -> None:
    return None


class Executor:
    """Runs tasks on one backend: on the client's workers, or without a client in this process.

    `part_size` is the decoded size that a partition aims for, and `cache_size` how much decoded
    data the `workers` together may keep between passes. Unless they are equal, `smallest_share` is
    the least that one has of that. Each runs `threads` tasks at a time.
    """

    def __init__(
        self,
        backend: BackendName,
        client: Client | None = None,
        *,
        part_size: int = 128 * 2**20,
        cache_size: int = 0,
        smallest_share: float | None = None,
        workers: int = 1,
        threads: int = 1,
        progress: Progress | None = None,
    ) -> None:
        self.backend = backend
        self.client = client
        self.part_size = part_size
        self.cache_size = cache_size
        self._smallest_share = smallest_share
        self.workers, self.threads = workers, threads
        self.progress = progress or Progress()
        self._part_limit = sys.maxsize
        self._largest_part = 0
        self._regroups = False
        self._id = uuid.uuid4().hex
        self._timer: str | None = None
        self._usual: Phase = "compute"
        self._placement: Placement | None = None
        self._unsent: list[Task] | None = None
        self._shows_progress = self._has_news = False

    @property
    def smallest_cache(self) -> int:
        """How much any one worker may keep."""
        return int(self.cache_size * (self._smallest_share or 1 / self.workers))

    @property
    def small_size(self) -> int:
        """Up to these bytes, a table costs less to compute than its tasks cost to schedule."""
        return self.part_size // 8

    def partition_size(self, requested: int | None, total: int) -> int:
        """The size of the partitions of a source of `total` bytes, which may ask for its own."""
        size = min(requested or self.part_size, self._part_limit)
        self._largest_part = max(self._largest_part, min(size, total))
        return size

    def partition_count(self, nbytes: int) -> int:
        """Into how many partitions to regroup so many bytes.

        One task can fill a GPU, but only one core of a CPU.
        """
        count = -(-nbytes // self.part_size)
        if self.backend == "cpu":
            count = max(count, min(self.workers * self.threads, nbytes // _WORTH_A_THREAD["cpu"]))
        return max(1, count)

    def least_parts(self, nbytes: int, part_size: int, quick_to_read: bool = False) -> int:
        """Into how many partitions a source is cut at least, so that all threads end together.

        On a CPU that is only while `regrouping`, since other rows would be written as more and
        smaller files. A GPU's threads are for reading and writing, so it then needs only a few.
        """
        if self.backend == "cpu" and not self._regroups:
            return 1
        needs_few = self.backend == "gpu" and self._regroups and quick_to_read
        threads = self.workers * (
            min(self.threads, _THREADS_TO_FILL_A_GPU) if needs_few else self.threads
        )
        even = -(-nbytes // (part_size * threads)) * threads
        return max(1, min(even, nbytes // _WORTH_A_THREAD[self.backend]))

    @contextmanager
    def regrouping(self, enabled: bool) -> Iterator[None]:
        """The rows of the sources that are opened in this block will be regrouped."""
        before, self._regroups = self._regroups, enabled
        try:
            yield
        finally:
            self._regroups = before

    def halve_partitions(self) -> int:
        """Halves the partitions of sources that are opened from now on, and gives their size."""
        self._part_limit = max(1, (self._largest_part or self.part_size) // 2)
        self.part_size, self._largest_part = min(self.part_size, self._part_limit), 0
        self.cache_size //= 2
        return self._part_limit

    def task(self, name: str, function: Callable[..., Any], *inputs: Task) -> Task:
        """A lazy call of `function(backend, *inputs)`. Bind any other argument with `partial`."""
        run = functools.partial(_run, self.backend, self._id, (self._timer, self._usual), function)
        made = Task.calling(name, run, *inputs)
        made.placement = self._placement
        return made

    def after(self, task: Task) -> Task:
        """An empty result that is there once that task's is, and never moves or unspills it."""
        return Task.calling("seen", _nothing, task)

    @contextmanager
    def placing(self, placement: Placement) -> Iterator[None]:
        """The tasks that are made in this block have that placement."""
        before, self._placement = self._placement, placement
        try:
            yield
        finally:
            self._placement = before

    @contextmanager
    def loading(self) -> Iterator[None]:
        """The time of the tasks that are made in this block counts as loading."""
        before, self._usual = self._usual, "load"
        try:
            yield
        finally:
            self._usual = before

    def start_timing(self) -> None:
        """Has the workers keep the times of the tasks that are made from now on."""
        self._timer = uuid.uuid4().hex

    def stop_timing(self) -> dict[str, dict[str, float]]:
        """Each worker's seconds in each phase, summed over its threads, by its address."""
        timer, self._timer = self._timer or "", None
        if self.client is None:
            return {"this process": take_seconds(timer)}
        options: dict[str, Any] = {"on_error": "ignore", "callback_timeout": SECONDS_TO_ANSWER}
        return dict(sorted(self.client.run(take_seconds, timer, **options).items()))

    def compute(self, tasks: Sequence[Task], label: str, watch: Sequence[Task] = ()) -> list[Any]:
        """Runs the tasks and brings their results to this process, so those must be small."""
        return self.fetch(tasks if self.client is None else self.persist(tasks, label, watch))

    def fetch(self, held: Sequence[Task]) -> list[Any]:
        """`compute` of what `persist` has given."""
        if self.client is None:
            return list(map(unspill, self._compute_here(held)))
        return gather(self.client, [task.future for task in held])

    def persist(self, tasks: Sequence[Task], label: str, watch: Sequence[Task] = ()) -> list[Task]:
        """Runs the tasks and leaves their results on the workers, for as long as they are held.

        Progress also counts the tasks in `watch`, on which these depend.
        """
        # A future on a watched task would keep its result alive, so an empty task stands in.
        watched = watch if tasks and self.client is not None else ()
        held = self.start([*tasks, *map(self.after, watched)])
        self.wait(held, label)
        return held[: len(tasks)]

    def start(self, tasks: Sequence[Task]) -> list[Task]:
        """`persist` that does not wait for the workers. An error shows when a result is used."""
        if not tasks:
            return []
        if self.client is None:
            pairs = zip(tasks, self._compute_here(tasks), strict=True)
            return [Task.holding(task.key, value) for task, value in pairs]
        if self._unsent is not None:
            self._unsent += map(self.start_on_use, tasks)
            return list(tasks)
        staying, self._has_news = fuse(tasks), True
        keys = [task.key for task in (*tasks, *staying)]
        graph = graph_of(tasks)
        # What was started ahead may have failed for a passing reason, which a retry must outlive.
        if failed := [f for f in graph.values() if isinstance(f, Future) and f.status == "error"]:
            self.client.retry(failed)
        with annotate(**annotations_of(tasks)):
            futures = self.client.get(graph, keys, sync=False)
        for task, future in zip(staying, futures[len(tasks) :], strict=True):
            task.hold(future)
        return list(map(Task.awaiting, futures[: len(tasks)]))

    def start_on_use(self, task: Task) -> Task:
        """`start` that sends no graph of its own: the task goes with the first that needs it."""
        if self.client is None:
            return self.start([task])[0]
        task.stays = True
        return task

    @contextmanager
    def one_graph(self) -> Iterator[None]:
        """What this block starts is sent when it ends, so it must not wait for any of that."""
        self._unsent = unsent = list[Task]()
        try:
            yield
        finally:
            self._unsent = None
        self.start(unsent)

    def wait(self, held: Sequence[Task], label: str) -> None:
        """Returns once all that `start` has given is there, or raises the first error."""
        if self.client is None or not held:
            return
        futures = list({task.key: task.future for task in held}.values())
        label = "" if self._shows_progress else label  # of overlapping waits, the first shows
        self._shows_progress |= bool(label)
        try:
            with self.progress.batch(label, len(futures)) as advance:
                for _ in as_completed(self.client, futures):
                    advance()
        except BaseException:
            self.client.cancel(futures)
            raise
        finally:
            self._shows_progress &= not label

    def plain(self, task: Task) -> Delayed:
        """The task's result as it is, for code that knows nothing of the workers' stores."""
        return Task.calling("plain", unspill, task).to_delayed()

    def spill_usage(self) -> Usage:
        """What the workers' stores have moved and held since the last call."""
        if self.client is None:
            return sum_metrics([take_usage()])
        return sum_metrics(self.client.run(take_usage, on_error="ignore").values())

    def notes(self) -> list[str]:
        """What the tasks have remarked since the last call, each remark once.

        Workers are asked only if tasks have been sent to them since then.
        """
        if self.client is None:
            return take_notes(self._id)
        if not self._has_news:
            return []
        self._has_news = False
        by_worker = self.client.run(take_notes, self._id, on_error="ignore")
        return sorted({message for messages in by_worker.values() for message in messages})

    def counts(self) -> Counter[tuple[str, ...]]:
        """What all tasks have counted since the last call, which is good for ratios only."""
        if self.client is None:
            return take_counts(self._id)
        return sum(self.client.run(take_counts, self._id, on_error="ignore").values(), Counter())

    def _compute_here(self, tasks: Sequence[Task]) -> Sequence[Any]:
        get = get_scheduler(scheduler=self._local_scheduler)
        results: Sequence[Any] = get(graph_of(tasks), [task.key for task in tasks])
        return results

    @property
    def _local_scheduler(self) -> str:
        return "sync" if self.backend == "gpu" else "threads"
