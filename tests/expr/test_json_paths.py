"""The GPU's search for a JSON path gives the host's answers, and decides the usual rows itself."""

import ctypes
import json
import random
import shutil
import subprocess
from importlib import resources

import pyarrow as pa
import pytest

from spillflow import expr
from spillflow.backend import get_backend
from spillflow.backend.json_paths import FOUND, UNSURE, path_struct
from spillflow.backend.notes import notes_for, take_notes
from spillflow.core.errors import InputError

PATHS = {"$": (), "$.a": ("a",), "$[1]": (1,), "$.é[0].a": ("é", 0, "a"), "$.a.b": ("a", "b")}
NUMBERS = ["0", "-0", "-12", "1.0", "1.50", "-0.25", "0.00001", "1e3", "0.30000000000000004", "0.0"]
WORDS = ['"x"', '"é\x7f"', '""', r'"\n\u00e9\/"', r'"\ud83d\ude00"', "true", "false", "null"]
CUDA_ON_THE_HOST = """
#define __device__
#define __global__
struct { int x; } blockIdx, blockDim, threadIdx;
"""


def drawn(rng, depth=3):
    space, choice = rng.choice(["", "", " ", "\n"]), rng.random()
    if not depth or choice < 0.3:
        return space + rng.choice([*NUMBERS, *WORDS, f"{rng.uniform(-99, 99):.3f}"])
    items = [drawn(rng, depth - 1) for _ in range(rng.randrange(4))]
    if choice < 0.55:
        return f"[{','.join(items)}{space}]"
    keys = rng.choices(['"a"', '"b"', '"é"', '"ab"', r'"\u0061"'], [9, 6, 6, 2, 1], k=len(items))
    return "{" + ",".join(f"{k}{space}:{v}" for k, v in zip(keys, items, strict=True)) + "}"


def damaged(rng, text):
    place = rng.randrange(len(text))
    return text[:place] + rng.choice(["", *'"{}[],:\\0-.e \x01']) + text[place + rng.randrange(2) :]


def extracted(backend, texts, call):
    return expr.parse(call).evaluate(backend.frame(pa.table({"j": texts}))).to_list()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_kernel_on_the_host(tmp_path):
    source = resources.files("spillflow.backend").joinpath("gpu/json_paths.cu").read_text()
    (tmp_path / "a.cpp").write_text(CUDA_ON_THE_HOST + source)
    subprocess.run(["c++", "-shared", "-fPIC", "a.cpp", "-o", "a.so"], cwd=tmp_path, check=True)
    follow, span = ctypes.CDLL(tmp_path / "a.so").follow, (ctypes.c_int * 2)()
    rng = random.Random(1)
    texts = [drawn(rng) for _ in range(2000)]
    texts += [damaged(rng, text) for text in texts * 2]
    for path, steps in PATHS.items():
        for arrow in ("->", "->>"):
            decided = {}
            for text in map(str.encode, texts):
                result = follow(text, len(text), path_struct(steps, arrow == "->>"), span)
                if result != UNSURE:
                    decided[text.decode()] = (
                        text[slice(*span)].decode() if result == FOUND else None
                    )
            wanted = extracted(get_backend("cpu"), list(decided), f"j {arrow} '{path}'")
            assert decided == dict(zip(decided, wanted, strict=True))
            assert any(wanted)


@pytest.mark.parametrize("path", [*PATHS, "$[#-1]", "/a/0"])
@pytest.mark.parametrize("arrow", ["->", "->>"])
def test_any_json_gives_the_hosts_answer(backend, path, arrow):
    rng, call = random.Random(2), f"j {arrow} '{path}'"
    texts = [None, *(drawn(rng) for _ in range(500))]
    with notes_for("any"):
        assert extracted(backend, texts, call) == extracted(get_backend("cpu"), texts, call)
        with pytest.raises(InputError, match="is not JSON"):
            extracted(backend, [*texts, '{"a": 1,}'], call)
    take_notes("any")


def test_usual_values_need_no_host(backend):
    values = ["é", 12, -0.25, True, None]
    texts = [json.dumps({"é": "\n", "a": {"b": [0, each]}}, ensure_ascii=False) for each in values]
    with notes_for("usual"):
        found = extracted(backend, [*texts, "{}", None], "j -> 'a' ->> '$.b[1]'")
    assert found == ["é", "12", "-0.25", "true", None, None, None]
    assert take_notes("usual") == []
