"""Arrays that the workers make: a constant, or random values from a seed."""

import math

import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend
from spillflow.config.matrix import ArrayConfig
from spillflow.matrix.expression import ArraySpec
from spillflow.matrix.sources.base import RowSource

_PIECE = 2**22  # elements at a time, which bounds the temporaries
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


class Generated(RowSource):
    """Each element comes from its own position in a SplitMix64 stream, so any block can be made
    alone. NumPy's and CuPy's generators give different values from one another."""

    kind = "generated"

    def __init__(self, config: ArrayConfig) -> None:
        self.spec = ArraySpec(tuple(config.shape or ()), config.dtype or "float64")
        self._fill, self._normal = config.fill, config.distribution == "normal"
        self._keys = np.random.SeedSequence(config.seed or 0).generate_state(2, np.uint64)

    def read(self, rows: slice, arrays: ArrayBackend) -> Array:
        xp, shape = arrays.xp, self.shape_of(rows)
        if self._fill is not None:
            return xp.full(shape, self._fill, self.spec.dtype)
        made, first = xp.empty(shape, self.spec.dtype), rows.start * math.prod(shape[1:])
        flat = made.reshape(-1)
        for start in range(0, flat.size, _PIECE):
            stop = min(flat.size, start + _PIECE)
            places = xp.arange(first + start, first + stop, dtype=np.int64).view(np.uint64)
            flat[start:stop] = self._values(places, arrays)
        return made

    def _values(self, places: Array, arrays: ArrayBackend) -> Array:
        if not self._normal:
            # More bits than the type has could round up to 1.
            return _uniform(places, self._keys[0], np.finfo(self.spec.dtype).nmant + 1)
        xp, (first, second) = arrays.xp, (_uniform(places, key, 53) for key in self._keys)
        return xp.sqrt(-2 * xp.log1p(-first)) * xp.cos(2 * math.pi * second)


def _uniform(places: Array, key: np.uint64, bits: int) -> Array:
    state = places * _GAMMA
    state += key
    for shift, factor in _ROUNDS:
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    state >>= np.uint64(64 - bits)
    return state.astype(np.float64) * 2.0**-bits
