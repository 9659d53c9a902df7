"""Checks of text."""

import datetime as dt
import json
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.notes import note
from spillflow.backend.patterns import require_valid
from spillflow.core.errors import ConfigError, SpillflowError, under_config_key
from spillflow.core.types import is_number, type_name
from spillflow.quality.base import evaluates
from spillflow.quality.checks.column_values import beyond_bounds
from spillflow.quality.checks.json_schema import validator_of
from spillflow.quality.rows import RowCheck, any_of
from spillflow.quality.values import Threshold, to_python
from spillflow.quality.view import PartitionView

_LENGTH = pa.int32()


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.null())


def _has_spelling(kind: pa.DataType) -> bool:
    return _is_text(kind) or is_number(kind) or pa.types.is_temporal(kind) or kind == pa.bool_()


class _Spelled(RowCheck):
    """Judges text, and other values as Python's `str` spells them."""

    def bind(self, schema: pa.Schema) -> None:
        self.require(_has_spelling, "text, numbers, dates or times")

    def text(self, view: PartitionView) -> Column:
        values = view[self.column]
        if values.type == pa.string():
            return values
        if pa.types.is_integer(values.type):
            return values.integers_to_text()
        if view.backend.name == "gpu":
            note(f"The host turned the {type_name(self.type)} values of `{self.column}` into text.")
        host = values.to_arrow().chunk(0).dictionary_encode()
        floats = pa.types.is_floating(values.type)
        distinct = host.dictionary.to_numpy() if floats else to_python(host.dictionary)
        spelled = pa.array([str(value) for value in distinct], pa.string())
        return view.backend.column(spelled.take(host.indices))


@evaluates("expect_column_value_lengths_to_be_between")
class LengthBetween(_Spelled):
    """Each text's length in code points lies within the bounds."""

    def bind(self, schema: pa.Schema) -> None:
        super().bind(schema)
        self._tests = self._wrong_lengths()

    def _wrong_lengths(self) -> list[Threshold]:
        return beyond_bounds(self.kwargs, _LENGTH)

    def violations(self, view: PartitionView) -> Column | None:
        lengths = view.backend.text.length(self.text(view))
        return any_of(test.mask(lengths) for test in self._tests)


@evaluates("expect_column_value_lengths_to_equal")
class LengthEquals(LengthBetween):
    """Each text has that many code points."""

    def _wrong_lengths(self) -> list[Threshold]:
        with under_config_key("kwargs", "value"):
            return [Threshold.of("!=", self.kwargs["value"], _LENGTH)]


@evaluates("expect_column_values_to_match_regex")
class MatchRegex(_Spelled):
    """Python's `re.search` finds the pattern in each value."""

    def bind(self, schema: pa.Schema) -> None:
        super().bind(schema)
        key = "regex" if "regex" in self.kwargs else "regex_list"
        self._patterns = [self.kwargs[key]] if key == "regex" else list(self.kwargs[key])
        with under_config_key("kwargs", key):
            for pattern in self._patterns:
                require_valid(pattern)

    def _found(self, view: PartitionView) -> list[Column]:
        text = self.text(view)
        return [text.search(pattern) for pattern in self._patterns]

    def violations(self, view: PartitionView) -> Column | None:
        if self.kwargs.get("match_on") == "all":
            return any_of(~found for found in self._found(view))
        return ~any_of(self._found(view))


@evaluates("expect_column_values_to_match_regex_list")
class MatchRegexList(MatchRegex):
    """Each value matches any of the patterns, or with `match_on: all` every one."""


@evaluates("expect_column_values_to_not_match_regex")
class NotMatchRegex(MatchRegex):
    """Python's `re.search` finds the pattern in no value."""

    def violations(self, view: PartitionView) -> Column | None:
        return any_of(self._found(view))


@evaluates("expect_column_values_to_not_match_regex_list")
class NotMatchRegexList(NotMatchRegex):
    """No value matches any of the patterns."""


class _Parsed(RowCheck):
    """A Python parser defines what passes, so it sees each distinct value of a partition."""

    on_host = True
    parser_name: str

    def bind(self, schema: pa.Schema) -> None:
        self.require(_is_text, "text")

    @abstractmethod
    def parser(self) -> Callable[[str], Any]:
        """What raises `ValueError` for an unexpected value."""

    def violations(self, view: PartitionView) -> Column | None:
        return view.shared(self, lambda: self._rejected(view))

    def _rejected(self, view: PartitionView) -> Column | None:
        if view.backend.name == "gpu":
            note(f"{self.parser_name} read the distinct values of `{self.column}` on the host.")
        values = Frame(view.backend, {"text": view.present(self.column)})
        distinct = view.backend.aggregate(values, {"size": (values["text"], "size")})["text"]
        parse, rejected = self.parser(), []
        for text in distinct.to_list():
            try:
                parse(text)
            except SpillflowError:
                raise
            except (ValueError, ArithmeticError, RecursionError):
                rejected.append(text)
        return view[self.column].is_in(pa.array(rejected, pa.string())) if rejected else None


@evaluates("expect_column_values_to_be_json_parseable")
class JsonParseable(_Parsed):
    """Python's `json` reads each value."""

    parser_name = "Python's json"

    def parser(self) -> Callable[[str], Any]:
        return json.loads


@evaluates("expect_column_values_to_match_json_schema")
class MatchJsonSchema(_Parsed):
    """Each value is JSON that fits the schema."""

    parser_name = "jsonschema"

    def bind(self, schema: pa.Schema) -> None:
        import jsonschema

        super().bind(schema)
        document = self.kwargs["json_schema"]
        try:
            jsonschema.validators.validator_for(document).check_schema(document)
        except jsonschema.SchemaError as error:
            problem = f"This is no JSON schema: {error.message}."
            raise ConfigError(problem, ("kwargs", "json_schema")) from None

    def parser(self) -> Callable[[str], Any]:
        from referencing.exceptions import Unresolvable

        is_valid = validator_of(self.kwargs["json_schema"])

        def parse(text: str) -> None:
            try:
                if not is_valid(json.loads(text)):
                    raise ValueError(text)
            except Unresolvable as error:
                raise SpillflowError(
                    f"The JSON schema for `{self.column}` refers to `{error.ref}`, which is not "
                    "in it. Put it under `$defs`."
                ) from None

        return parse


@evaluates("expect_column_values_to_be_dateutil_parseable")
class DateutilParseable(_Parsed):
    """`dateutil` reads each value as a date or time."""

    parser_name = "dateutil"

    def parser(self) -> Callable[[str], Any]:
        from dateutil.parser import parse

        # Giving every zone name an offset keeps dateutil from warning of each that it lacks.
        return lambda text: parse(text, tzinfos=lambda name, offset: offset or 0)


@evaluates("expect_column_values_to_match_strftime_format")
class MatchStrftime(_Parsed):
    """Python's `strptime` reads each value in that format."""

    parser_name = "Python's strptime"

    def parser(self) -> Callable[[str], Any]:
        return lambda text: dt.datetime.strptime(text, self.kwargs["strftime_format"])
