"""Having Great Expectations build its site. A helper process imports this, so it stays light."""

import logging
import sys
from pathlib import Path
from typing import Any

from spillflow.core import telemetry

_BUILDER = "great_expectations.render.renderer.site_builder"
_RENDERERS = "spillflow.core.private_api.data_docs"
_RESULTS_RENDERER = {
    "module_name": _RENDERERS,
    "class_name": "PageRenderer",
    "column_section_renderer": {
        "class_name": "ValidationResultsColumnSectionRenderer",
        "table_renderer": {"module_name": _RENDERERS, "class_name": "TableRenderer"},
    },
}


def _raise_cause(record: logging.LogRecord) -> bool:
    """The builder would log a page's error with its traceback, and go on without the page."""
    if record.levelno >= logging.ERROR and (error := sys.exception()) is not None:
        raise error
    return True


def build_site(results: dict[str, Any], site: Path) -> None:
    """`results` is an `ExpectationSuiteValidationResult` as JSON."""
    telemetry.disable_telemetry()
    import great_expectations as gx
    from great_expectations.core.expectation_validation_result import (
        expectationSuiteValidationResultSchema as schema,
    )
    from great_expectations.core.run_identifier import RunIdentifier
    from great_expectations.data_context.types import base
    from great_expectations.data_context.types import resource_identifiers as identifiers

    store = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(site.absolute())}
    builder = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": store,
        "site_section_builders": {"validations": {"renderer": _RESULTS_RENDERER}},
    }
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        data_docs_sites={"spillflow": builder},
        analytics_enabled=False,
    )
    context: Any = gx.get_context(project_config=config, mode="ephemeral")
    result = schema.load(results)
    name = result.suite_name
    expectations = [each.expectation_config for each in result.results]
    context.suites.add(gx.ExpectationSuite(name, expectations))
    run = RunIdentifier(**result.meta["run_id"])
    suite = identifiers.ExpectationSuiteIdentifier(name)
    key = identifiers.ValidationResultIdentifier(suite, run, "all-rows")
    context.validation_results_store.set(key, result)
    logging.getLogger(_BUILDER).addFilter(_raise_cause)
    context.build_data_docs()
