"""Checks' results as Great Expectations' own result objects, and those as files."""

import datetime as dt
import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spillflow.quality.base import CheckResult
from spillflow.quality.gx import release
from spillflow.quality.gx_process import call_gx
from spillflow.quality.suite import CompiledExpectation

FORMAT_VERSION = 1
RESULTS_FILE = "validation.json"
OUTPUT_RESULTS_FILE = "validation-output.json"


def save_results(
    path: Path, name: str, rules: Sequence[CompiledExpectation], verdicts: Sequence[CheckResult]
) -> None:
    """Writes an `ExpectationSuiteValidationResult` as that class would.

    Its own `to_json_dict` copies every result several times, which takes longer than a GPU
    needs to check the rows.
    """
    results = [_result(rule, verdict) for rule, verdict in zip(rules, verdicts, strict=True)]
    passed = sum(verdict.success for verdict in verdicts)
    statistics = {
        "evaluated_expectations": len(results),
        "successful_expectations": passed,
        "unsuccessful_expectations": len(results) - passed,
        "success_percent": passed / len(results) * 100,
    }
    meta = {
        "format_version": FORMAT_VERSION,
        "great_expectations_version": call_gx(release),
        "run_id": {"run_name": "spillflow", "run_time": dt.datetime.now(dt.UTC).isoformat()},
    }
    suite = {
        "success": passed == len(results),
        "results": results,
        "suite_name": name,
        "suite_parameters": {},
        "statistics": statistics,
        "meta": meta,
        "id": None,
    }
    path.write_text(json.dumps(suite, indent=1))


def load_results(path: Path) -> Any:
    """The `ExpectationSuiteValidationResult` in a file of results."""
    from great_expectations.core.expectation_validation_result import (
        expectationSuiteValidationResultSchema as schema,
    )

    return schema.load(json.loads(path.read_bytes()))


def _result(rule: CompiledExpectation, verdict: CheckResult) -> dict[str, Any]:
    result = _plain(verdict.result)
    if "element_count" in result:
        counts = Counter(map(json.dumps, result["partial_unexpected_list"])).most_common()
        result["partial_unexpected_counts"] = [
            {"value": json.loads(value), "count": count} for value, count in counts
        ]
    return {
        "success": verdict.success,
        "expectation_config": rule.expectation.stored,
        "result": result,
        "meta": {},
        "exception_info": {
            "raised_exception": False,
            "exception_traceback": None,
            "exception_message": None,
        },
    }


def _plain(value: Any) -> Any:
    """Values that JSON cannot hold, such as bytes, dates and infinity, as their text."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, dt.date):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, bool | int | float | str | None) else str(value)
