"""Text inside Markdown, for both of Prefect's UIs.

The older UI shows numeric entities undecoded, so only backslashes can escape. The newer one makes
links of addresses even when they are escaped, so an empty comment parts those.
"""

import re

from spillflow.config.secrets import redact
from spillflow.sources.preview import printable

# An underscore inside a word starts no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_INSIDE_ADDRESS = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?<=\S)(?=@)", re.IGNORECASE)


def as_text(value: str) -> str:
    """A table cell that shows `value` as it is, on one line: no markup, link or cell starts."""
    line = printable(" ".join(redact(value).splitlines()))
    return _INSIDE_ADDRESS.sub("<!---->", _MARKUP.sub(r"\\\g<0>", line))
