import pytest

from spillflow.config.yaml_file import read_yaml
from spillflow.core.errors import ConfigError
from tests.sources.support import write

TEXT = "source: &s\n  path: café.csv\nother: *s\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_usual_ways_of_saving(tmp_path, encoding, line_end):
    file = read_yaml(write(tmp_path / "p.yaml", TEXT.replace("\n", line_end).encode(encoding)))
    assert file.values == {"source": {"path": "café.csv"}, "other": {"path": "café.csv"}}
    assert file.line_of(("source", "path")) == (2, 2)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TEXT.encode("cp1252"), "p.yaml:2: This is not UTF-8"),
        ("source:\n\tpath: a\n", "Indent with spaces"),
        (f"```yaml\n{TEXT}```\n", "Remove the ``` lines"),
        ("source:\n  path: “a.csv”\n", "p.yaml:2: This has curly quotes"),
        ('source:\n  path: "C:\\data\\a.csv"\n', "single quotes"),
        ("source:\n  path: *.csv\n", "quotes around a value that starts with"),
        ("a: 1\na: 2\n", "p.yaml:2: .*duplicate key"),
        (BOMB, "more than the limit of 200,000 values"),
        ("a: &a [*a]\n", "more than the limit"),
        ("a: " + "[" * 2000, "nested deeper than the limit of 32"),
        ("#" * 2**20 + "\n", "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, content, words):
    with pytest.raises(ConfigError, match=words):
        read_yaml(write(tmp_path / "p.yaml", content))
