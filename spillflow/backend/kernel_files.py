"""The text of the CUDA files in `gpu/`, which is read without a GPU's libraries."""

import re
from importlib import resources

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def kernel_text(file: str) -> str:
    """With the files that it includes pasted in, so that CuPy's cache sees their changes."""
    text = resources.files(__package__).joinpath(f"gpu/{file}").read_text()
    return _INCLUDE.sub(lambda found: kernel_text(found[1]), text)
