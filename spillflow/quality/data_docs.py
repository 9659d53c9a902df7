"""Great Expectations' own site, built from a run's saved results."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spillflow import telemetry
from spillflow.quality.base import Verdict
from spillflow.quality.findings import finding
from spillflow.quality.results import load_results

DATA_DOCS_FOLDER = "data_docs"

# Great Expectations escapes values in some parts of a page and not in others. So it is given
# noncharacters in place of markup, and the finished pages get the entities.
_MARKUP = "<>&\"'"
_HIDE = {ord(character): 0xFDD0 + i for i, character in enumerate(_MARKUP)}
_REVEAL = {stand_in: html.escape(chr(point)) for point, stand_in in _HIDE.items()}


def build_data_docs(results: Mapping[str, Path], site: Path) -> None:
    """A page for each file of results and for its suite, under the name that `results` gives it."""
    telemetry.turn_off()
    import great_expectations as gx
    from great_expectations.core.run_identifier import RunIdentifier
    from great_expectations.data_context.types import base
    from great_expectations.data_context.types import resource_identifiers as identifiers

    store = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(site.absolute())}
    builder = {"class_name": "SiteBuilder", "show_how_to_buttons": False, "store_backend": store}
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        data_docs_sites={"spillflow": builder},
        analytics_enabled=False,
    )
    context: Any = gx.get_context(project_config=config, mode="ephemeral")
    for name, path in results.items():
        result = load_results(path)
        # The name becomes a file's, and a dot in it a folder.
        result.suite_name = name = re.sub(r"[^\w-]+", "-", name)
        for each in result.results:
            each.result = _hidden(_renderable(each.result))
            each.expectation_config.kwargs.update(_hidden(each.expectation_config.kwargs))
        expectations = [each.expectation_config for each in result.results]
        context.suites.add(gx.ExpectationSuite(name, expectations))
        run = RunIdentifier(**result.meta["run_id"])
        suite = identifiers.ExpectationSuiteIdentifier(name)
        key = identifiers.ValidationResultIdentifier(suite, run, "all-rows")
        context.validation_results_store.set(key, result)
    context.build_data_docs()
    pages = {page: page.read_text("utf-8") for page in site.rglob("*.html")}
    for page, text in pages.items():
        page.write_text(text.translate(_REVEAL), "utf-8")
    # The site comes with 4 MB of fonts and pictures, of which its pages use two.
    for asset in list((site / "static").rglob("*.*")):
        if not any(asset.name in text for text in pages.values()):
            asset.unlink()


def _hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {_hidden(k): v if k == "operator" else _hidden(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden(item) for item in value]
    return value.translate(_HIDE) if isinstance(value, str) else value


def _renderable(result: dict[str, Any]) -> dict[str, Any]:
    """The pages can show neither counts of distinct values nor an absent column, except so."""
    counts = "unexpected_count" in result or "missing_count" in result
    if (counts and "element_count" not in result) or "error" in result.get("details", {}):
        return {"observed_value": finding(Verdict(False, result))}
    return result
