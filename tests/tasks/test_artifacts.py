"""What the Prefect UI is given to show."""

from spillflow.tasks import artifacts


def test_facts_are_one_table_under_a_key_of_the_pipeline(monkeypatch):
    shown = {}

    def create(markdown, key, description):
        shown[key] = markdown.splitlines()

    monkeypatch.setattr(artifacts, "create_markdown_artifact", create)
    artifacts.show_facts("Daily Trips!", "summary", [("Rows", "3"), ("Note", "two\nlines")])
    lines = shown["daily-trips-summary"]
    assert lines[:3] == ["| Summary |  |", "| --- | --- |", "| Rows | 3 |"]
    assert len(lines) == 4
