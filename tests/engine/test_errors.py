"""Errors on their way from a worker."""

import threading
from functools import partial

import pytest
from distributed import Client

from spillflow.core.errors import InputError
from spillflow.engine import Executor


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
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", set_as_default=False, **options) as client:
        executor = Executor("cpu", client)
        for make_cause, arrives in causes:
            with pytest.raises(InputError, match="A bad value") as raised:
                executor.compute([executor.task("fail", partial(fail, make_cause))], "")
            assert type(raised.value.__cause__) is arrives
