"""Finding text that is not UTF-8, on which libcudf's matching kernels can loop for ever.

Parquet and ORC files can hold such text, and no reader checks it.
"""

import numpy as np
import pylibcudf as plc

from spillflow.backend.gpu.kernels import fetch_counters, launch, new_counters, values_at
from spillflow.backend.notes import note


def needs_host(text: plc.Column) -> bool:
    """Whether some string has a broken character. If so, leaves a note."""
    if text.null_count() == text.size():
        return False
    offsets, found = text.child(0), new_counters(1)
    sizes = map(np.int32, (plc.types.size_of(offsets.type()), text.offset(), text.size()))
    arguments = values_at(text), values_at(offsets), *sizes, np.uint64(found.ptr)
    launch("utf8.cu", "find_broken", text.size(), *arguments)
    if broken := bool(fetch_counters(found.ptr, 1)[0]):
        note("Some text is not valid UTF-8, so the host worked on it.")
    return broken
