"""The CUDA source that parses floats, compiled for the host, so that it is tested without a GPU."""

import ctypes
import shutil
import subprocess
from importlib import resources

import numpy as np
import pytest

from spillflow.backend.powers import powers_of_ten
from tests.sources.support import float_spellings

CUDA_ON_THE_HOST = """
#define __device__ extern "C"
#define __global__
#define __clzll __builtin_clzll
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (b) >> 64)
struct { int x; } blockIdx, blockDim, threadIdx;
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_kernel_rounds_as_python_does_and_is_seldom_unsure(tmp_path):
    source = resources.files("spillflow.backend").joinpath("gpu/floats.cu").read_text()
    (tmp_path / "floats.cpp").write_text(CUDA_ON_THE_HOST + source)
    subprocess.run(
        ["c++", "-shared", "-fPIC", "floats.cpp", "-o", "f.so"], cwd=tmp_path, check=True
    )
    to_bits = ctypes.CDLL(tmp_path / "f.so").to_bits
    to_bits.argtypes, to_bits.restype = [ctypes.c_void_p] * 4, ctypes.c_bool
    powers, value = np.array(powers_of_ten(), np.uint64), ctypes.c_double()

    texts, unsure = float_spellings(20_000), 0
    for text in texts:
        chars = ctypes.create_string_buffer(text.encode())
        start = ctypes.addressof(chars)
        if to_bits(start, start + len(text), powers.ctypes.data, ctypes.addressof(value)):
            assert value.value.hex() == float(text).hex(), text
        else:
            unsure += 1
    assert unsure < len(texts) / 100
