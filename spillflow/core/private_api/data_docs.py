"""Renderers that add the gate's statuses and counts to Great Expectations' page of results.

Its site builder imports them by name.
"""

from collections.abc import Callable
from typing import Any

from great_expectations.render.renderer.content_block import validation_results_table_content_block
from great_expectations.render.renderer.page_renderer import ValidationResultsPageRenderer


class PageRenderer(ValidationResultsPageRenderer):
    """Adds the rows of the suite result's `meta["counts"]` to its statistics."""

    @classmethod
    def _render_validation_statistics(cls, validation_results: Any) -> Any:
        statistics = super()._render_validation_statistics(validation_results)  # type: ignore[no-untyped-call]
        statistics.table += validation_results.meta["counts"]
        return statistics


class TableRenderer(
    validation_results_table_content_block.ValidationResultsTableContentBlockRenderer
):
    """Puts each result's `meta["status"]` beside its icon."""

    @classmethod
    def _get_content_block_fn(
        cls, expectation_type: str, expectation_config: Any = None
    ) -> Callable[..., Any]:
        render = super()._get_content_block_fn(expectation_type, expectation_config)
        assert render is not None

        def with_status(configuration: Any = None, result: Any = None, **options: Any) -> Any:
            rows = render(configuration, result, **options)
            icon = rows[0][0].string_template
            icon["template"] += f" {result.meta['status']}"
            return rows

        return with_status
