"""Only a few of a GPU worker's threads make many short calls at a time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from spillflow.engine.turns import taking_turns


def test_threads_take_turns_on_a_gpu_even_in_nested_blocks():
    gpu, inside = SimpleNamespace(name="gpu"), set()

    def work(number):
        with taking_turns(gpu), taking_turns(gpu):
            inside.add(number)
            time.sleep(0.002)
            together = len(inside)
            inside.remove(number)
        return together

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(work, range(24))) <= 2


def test_all_threads_work_at_once_on_a_cpu():
    cpu, everyone = SimpleNamespace(name="cpu"), threading.Barrier(8, timeout=30)

    def work(_):
        with taking_turns(cpu):
            return everyone.wait()

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(work, range(8))) == list(range(8))
