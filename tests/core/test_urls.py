"""URLs as messages and manifests show them."""

import pytest

from spillflow.core.urls import display_path


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("abfss://raw@lake.dfs.test/a?sig=secret", "abfss://raw@lake.dfs.test/a"),
        ("wasbs://raw@lake.blob.test/a", "wasbs://raw@lake.blob.test/a"),
        ("abfs://user:secret@lake.dfs.test/a", "abfs://lake.dfs.test/a"),
        ("https://secret@files.test/a", "https://files.test/a"),
    ],
)
def test_a_container_stays_and_a_secret_goes(url, shown):
    assert display_path(url) == shown
