"""For each number on its input, runs a pipeline that gets SIGKILL at that moment, in a process
that is forked from this one to save the imports. Prints how each has ended."""

import multiprocessing
import os
import signal
import sys

from spillflow.engine import Executor
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from tests.sinks.faults import failing_at
from tests.support import runtime_of


def run(moment):
    sys.stdout = sys.stderr
    plan = make_plan(load_pipeline(sys.argv[1]))
    with failing_at(moment, lambda: os.kill(os.getpid(), signal.SIGKILL)):
        run_pipeline(plan, runtime_of(Executor("cpu")))


if __name__ == "__main__":
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=run, args=[int(line)])
        process.start()
        process.join()
        print(process.exitcode, flush=True)
