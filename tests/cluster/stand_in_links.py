"""Probes with made-up speeds. A module of their own, so that a new process imports little."""

import os


class Wires:
    """GPUs 0 and 1 have a fast link, 0 and 2 a middling one, and 1 and 2 no peer access."""

    def __init__(self, count, size, **changes):
        self.on = set()
        self.rates = {"pinned": 24e9, "pageable": 8e9, "own": 900e9, "staged": 20e9}
        self.rates |= {"01": 250e9, "10": 240e9, "02": 30e9, "20": 30e9, **changes}

    def can_access(self, device, peer):
        return f"{device}{peer}" in self.rates

    def set_access(self, device, peer, on):
        assert self.can_access(device, peer)
        assert on != ((device, peer) in self.on)
        self.on ^= {(device, peer)}

    def time(self, routes, size, copies):
        return copies * max(self._once(*route, size) for route in routes)

    def _once(self, source, target, size):
        if (source, target) in self.on:
            return 2e-6 + size / self.rates[f"{source}{target}"]
        kinds = [place for place in (source, target) if isinstance(place, str)]
        kind = kinds[0] if kinds else "own" if source == target else "staged"
        return 1e-5 + size / self.rates[kind]


def telling_where_it_ran(count, size):
    raise RuntimeError(f"process {os.getpid()} saw {os.environ['CUDA_VISIBLE_DEVICES']}")


def dying(count, size):
    os._exit(1)
