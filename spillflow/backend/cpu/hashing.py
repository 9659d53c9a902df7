"""XXH64 over whole arrays, equal to what cuDF computes."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import xxhash

_Words = npt.NDArray[np.uint64]

# The five primes of the XXH64 specification.
_P1 = np.uint64(0x9E3779B185EBCA87)
_P2 = np.uint64(0xC2B2AE3D27D4EB4F)
_P3 = np.uint64(0x165667B19E3779F9)
_P4 = np.uint64(0x85EBCA77C2B2AE63)
_P5 = np.uint64(0x27D4EB2F165667C5)


def _rotate(words: _Words, bits: int) -> _Words:
    return (words << np.uint64(bits)) | (words >> np.uint64(64 - bits))


def hash_words(words: _Words) -> _Words:
    """XXH64 of each 8-byte word. The `xxhash` package would need one Python call for each."""
    state: _Words = (_P5 + np.uint64(8)) ^ (_rotate(words * _P2, 31) * _P1)
    state = _rotate(state, 27) * _P1 + _P4
    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    state ^= state >> np.uint64(32)
    return state


def hash_bytes(values: pa.Array) -> pa.Array:
    """XXH64 of each string or binary value, computed once for each distinct one."""
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary.cast(pa.binary()).to_pylist()
    hashes = np.fromiter(map(xxhash.xxh64_intdigest, distinct), np.uint64, len(distinct))
    return pa.array(hashes).take(encoded.indices)
