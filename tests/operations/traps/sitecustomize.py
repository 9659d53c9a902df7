"""Makes a stage hang or fail on a worker, in any process that has this folder on its path.

A test sets a trap by writing `hang`, `fail` or `flaky` to the file `$TEST_TRAPS/STAGE`. The first
task of that stage springs it, and writes the worker's and the flow's process ids to `STAGE.sprung`.
The trap `publish` is sprung in the flow's process, right after the output has been exchanged.
"""

import functools
import importlib.abc
import importlib.util
import os
import sys
import time
from pathlib import Path


def spring(trap, flow_pid):
    try:
        action = trap.rename(trap.with_suffix(".taken")).read_text()
    except FileNotFoundError:
        return
    trap.with_suffix(".pids").write_text(f"{os.getpid()} {flow_pid}")
    trap.with_suffix(".pids").rename(trap.with_suffix(".sprung"))
    if action == "fail":
        raise RuntimeError("trapped")
    if action == "flaky":
        raise ConnectionResetError("trapped")
    while not trap.with_suffix(".released").exists():
        time.sleep(0.1)


def work_then_spring(trap, flow_pid, function, *inputs):
    result = function(*inputs)
    spring(trap, flow_pid)
    return result


def trapped(stage, method):
    def run_stage(run, **options):
        trap, plain = Path(os.environ["TEST_TRAPS"], stage), run.executor.task
        run.executor.task = lambda name, function, *inputs: plain(
            name, functools.partial(work_then_spring, trap, os.getpid(), function), *inputs
        )
        try:
            return method(run, **options)
        finally:
            del run.executor.task

    return run_stage


def lay_traps(module):
    from spillflow.sinks import swap

    for stage in ("ingest", "validate", "transform", "export"):
        setattr(module.TableRun, stage, trapped(stage, getattr(module.TableRun, stage)))
    exchange = swap.exchange

    def exchange_then_spring(first, second):
        exchanged = exchange(first, second)
        if "staging" in first.parts:
            spring(Path(os.environ["TEST_TRAPS"], "publish"), os.getpid())
        return exchanged

    swap.exchange = exchange_then_spring


class AfterImport(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "spillflow.pipeline.run":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), lay_traps(module))
        return spec


if "TEST_TRAPS" in os.environ:
    sys.meta_path.insert(0, AfterImport())
