"""Where the time of some work on a cluster goes: its tasks, and the busiest lines of Spillflow."""

import resource
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.utils import key_split
from distributed import Client, get_task_stream

INTERVAL, LINES_SHOWN, CALLERS = 0.005, 14, 3


class Sampler(threading.Thread):
    """Counts the seconds that threads of this name spend at each line, waiting included."""

    def __init__(self, watched: str) -> None:
        super().__init__(daemon=True)
        self.watched, self.over, self.cpu = watched, threading.Event(), _cpu_seconds()
        self.seconds: Counter[str] = Counter()
        self.start()

    def run(self) -> None:
        last = time.perf_counter()
        while not self.over.wait(INTERVAL):
            frames, now = sys._current_frames(), time.perf_counter()
            for thread in threading.enumerate():
                if self.watched in thread.name and (place := _place(frames.get(thread.ident))):
                    self.seconds[place] += now - last
            last = now

    def finish(self) -> tuple[float, dict[str, float]]:
        """The process's CPU seconds since the start, and the counts."""
        self.over.set()
        self.join()
        return _cpu_seconds() - self.cpu, dict(self.seconds)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def _place(frame: Any) -> str:
    lines: list[str] = []
    while frame is not None and len(lines) < CALLERS:
        _, ours, file = frame.f_code.co_filename.rpartition("/spillflow/")
        if ours:
            lines.append(f"{file}:{frame.f_lineno}")
        frame = frame.f_back
    return " < ".join(lines)


def _start_sampling(dask_worker: Any) -> None:
    dask_worker.sampler = Sampler("Dask-Default-Threads")


def _stop_sampling(dask_worker: Any) -> Any:
    return dask_worker.sampler.finish()


def _print_tasks(stream: list[dict[str, Any]], started: float) -> None:
    spans = defaultdict(list)
    for task in stream:
        for each in task["startstops"]:
            name = key_split(task["key"]) if each["action"] == "compute" else each["action"]
            spans[name].append((each["start"] - started, each["stop"] - started))
    print(f"  {'task':<28}{'count':>6}{'sum':>8}{'longest':>8}{'from':>7}{'to':>7}")
    for name, each in sorted(spans.items(), key=lambda item: min(item[1])):
        lengths, end = [stop - start for start, stop in each], max(stop for _, stop in each)
        times = f"{sum(lengths):8.2f}{max(lengths):8.2f}{min(each)[0]:7.2f}{end:7.2f}"
        print(f"  {name:<28}{len(each):6}{times}")


def _print_lines(who: str, samples: list[tuple[float, dict[str, float]]], shown: int) -> None:
    print(f"  {who}: {sum(cpu for cpu, _ in samples):.2f} s of CPU")
    total = sum((Counter(counts) for _, counts in samples), Counter())
    for place, seconds in total.most_common(shown):
        print(f"  {seconds:8.2f}  {place}")


@contextmanager
def profiled(client: Client) -> Iterator[None]:
    """Prints the block's tasks by name, and the lines that the threads were found in."""
    client.run(_start_sampling)
    with get_task_stream(client) as stream:
        own, started = Sampler("MainThread"), time.time()
        yield
        here = own.finish()
    _print_tasks(stream.data, started)
    _print_lines("workers", list(client.run(_stop_sampling).values()), LINES_SHOWN)
    _print_lines("this process", [here], LINES_SHOWN // 2)
