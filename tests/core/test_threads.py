"""Mapping on threads."""

import threading

import pytest

from spillflow.core.threads import map_meanwhile


def test_what_was_not_done_meanwhile_is_done_when_it_is_needed():
    begun, threads = threading.Event(), {}

    def square(number):
        threads[number] = threading.current_thread().name
        begun.set()
        threading.Event().wait(0.002)
        return number**2

    finish = map_meanwhile(square, range(200))
    begun.wait()
    assert finish() == [number**2 for number in range(200)]
    assert "meanwhile" in threads[0]
    assert "meanwhile" not in threads[199]


def test_an_error_meanwhile_is_raised_when_the_results_are_needed():
    finish = map_meanwhile(lambda number: 1 / number, [1, 0])
    with pytest.raises(ZeroDivisionError):
        finish()
