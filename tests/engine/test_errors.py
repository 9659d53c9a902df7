"""Errors on their way from a worker."""

import threading
from functools import partial

import pytest

from spillflow.core.errors import InputError, SpillflowError
from spillflow.engine import Executor
from spillflow.memory.pressure import OutOfMemoryError
from tests.cluster.support import threaded_client


def test_an_error_keeps_its_class_and_whatever_cause_can_be_sent():
    def fail(make_cause, _):
        try:
            raise ValueError(threading.Lock())
        except ValueError:
            raise InputError("A bad value.") from make_cause()

    causes = [
        (lambda: None, type(None)),
        (lambda: OSError(threading.Lock()), type(None)),
        (lambda: ConnectionResetError("dropped"), ConnectionResetError),
    ]
    with threaded_client() as client:
        executor = Executor("cpu", client)
        for make_cause, arrives in causes:
            with pytest.raises(InputError, match="A bad value") as raised:
                executor.compute([executor.task("fail", partial(fail, make_cause))], "")
            assert type(raised.value.__cause__) is arrives


class NoRoomToFetch(dict):
    def __getitem__(self, key):
        raise MemoryError("std::bad_alloc")


class Huge:
    def __sizeof__(self):
        return 2**40


@pytest.mark.parametrize(
    ("store", "make", "kind", "message"),
    [
        (NoRoomToFetch, int, OutOfMemoryError, "bad_alloc.*`cluster.device_memory_limit`"),
        (dict, Huge, SpillflowError, "1.00 TiB.*Raise `cluster.memory_limit`"),
    ],
)
def test_dask_s_own_want_of_memory_names_the_setting_that_helps(store, make, kind, message):
    with threaded_client(data=store) as client:
        executor = Executor("cpu", client)
        made = executor.task("make", lambda _: make())
        users = [executor.task("use", lambda *_: None, made) for _ in range(2)]
        with pytest.raises(kind, match=message):
            executor.compute(users, "")
