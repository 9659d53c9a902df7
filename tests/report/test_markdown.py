"""Text in an artifact's table. The browser tests read the same in Prefect's two UIs."""

import html
import re

import pytest
from markdown_it import MarkdownIt

from spillflow.report.markdown import as_text


def test_ordinary_text_needs_no_escapes():
    text = "expect_column_values_to_be_unique(id) #2: 11.3 s, 5% of /data/out-1 'a'"
    assert as_text(text) == text


@pytest.mark.parametrize(
    "text",
    ["<b>&amp;</b>", "[a](http://h.test) ![b](c)", r"a|b \| c\\", "*a* _b_ `c` ~~d~~", "a@h.test"],
)
def test_markup_stays_text(text):
    table = f"| a | b |\n|---|---|\n| {as_text(text)} | end |"
    page = MarkdownIt().enable(["table", "strikethrough"]).render(table).replace("<!---->", "")
    assert list(map(html.unescape, re.findall(r"<td>([^<]*)</td>", page))) == [text, "end"]


def test_a_cell_is_one_line_without_control_characters():
    assert as_text("a\nb\0") == r"a b\\x00"
