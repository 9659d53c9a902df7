"""The pages under docs/, for tests that run their examples."""

import re

from tests.project import REPOSITORY


def code_blocks(page):
    """The language and text of each fenced block, in order."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
