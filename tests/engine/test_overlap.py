import threading
from concurrent.futures import CancelledError

import pytest

from spillflow.engine.overlap import Step, run_overlapping, waiting


def wait_for(event):
    with waiting(event.set):
        assert event.wait(30)


def test_a_step_runs_while_another_waits_and_after_those_that_it_needs():
    done, arrived = [], threading.Event()
    slow = Step(lambda: (wait_for(arrived), done.append("slow")))
    other = Step(lambda: (arrived.set(), done.append("other")))
    last = Step(lambda: done.append("last"), [slow, other, slow])
    run_overlapping([last, slow, other])
    assert done == ["other", "slow", "last"]


def test_steps_that_never_wait_stay_on_the_callers_thread():
    threads = []
    run_overlapping([Step(lambda: threads.append(threading.get_ident())) for _ in range(3)])
    assert threads == [threading.get_ident()] * 3


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_ends_the_other_waits_and_nothing_follows(error, failing):
    seen, both_begun = [], threading.Event()

    def fail():
        if failing == 0:
            wait_for(both_begun)
        raise error

    def wait():
        both_begun.set()
        try:
            wait_for(threading.Event())
        except CancelledError:
            seen.append("cancelled")
            raise

    steps = [Step(wait)]
    steps.insert(failing, Step(fail))
    with pytest.raises(error):
        run_overlapping([*steps, Step(lambda: seen.append("followed"), steps[:1])])
    assert seen == ["cancelled"]
