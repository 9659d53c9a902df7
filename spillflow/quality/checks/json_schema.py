"""Validating JSON with jsonschema, whose patterns must not backtrack without end."""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from spillflow.backend.patterns import TimedSearch

_searches: ContextVar[Callable[[str], TimedSearch] | None] = ContextVar("searches", default=None)


class _BoundedRe:
    """Stands in for `re` in jsonschema, and differs from it only during our own validations.

    jsonschema has no setting for its engine, and four keywords use it, some through `$ref`.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(re, name)

    def search(self, pattern: str, string: str, flags: int = 0) -> Any:
        searches = _searches.get()
        return re.search(pattern, string, flags) if searches is None else searches(pattern)(string)


def validator_of(schema: Any) -> Callable[[Any], bool]:
    """What says whether a document fits the schema. It fetches nothing that a `$ref` names."""
    from referencing import Registry

    jsonschema = importlib.import_module("jsonschema")
    for name, module in list(sys.modules.items()):
        if name.startswith("jsonschema.") and vars(module).get("re") is re:
            vars(module)["re"] = _BoundedRe()
    validator = jsonschema.validators.validator_for(schema)(schema, registry=Registry())
    searches = functools.cache(TimedSearch)

    def is_valid(document: Any) -> bool:
        token = _searches.set(searches)
        try:
            return bool(validator.is_valid(document))
        finally:
            _searches.reset(token)

    return is_valid
