"""How rows are matched by key, under `mode: merge` and `mode: history`."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.config.export import ExportConfig
from spillflow.core.errors import ConfigError, InputError, suggest, under_config_key
from spillflow.core.types import type_name
from spillflow.expr.expression import parse

KEYED_MODES = ("merge", "history")
VALID_FROM, VALID_TO = "valid_from", "valid_to"
DELETES = "__spillflow_deletes__"
"""The boolean column that says whether a row deletes its key."""


@dataclass(frozen=True)
class MergeKeys:
    """The keys of an `export` section, and what decides between the rows of one key."""

    keys: Sequence[str]
    order_by: str | None
    delete_when: str | None
    keeps_history: bool

    @classmethod
    def of(cls, export: ExportConfig) -> "MergeKeys | None":
        """`None` in a mode that has no keys."""
        if export.mode not in KEYED_MODES:
            return None
        return cls(export.keys, export.order_by, export.delete_when, export.mode == "history")

    @property
    def ranking(self) -> list[str]:
        """The keys, and then `order_by` if there is one."""
        return [*self.keys, *filter(None, [self.order_by])]

    def stored_schema(self, schema: pa.Schema) -> pa.Schema:
        """The output's columns, for rows of `schema`. Raises `ConfigError` if those do not fit."""
        for name in self.ranking:
            key = ("export", "keys" if name in self.keys else "order_by")
            if name not in schema.names:
                problem = f"The output has no column `{name}`. {suggest(name, schema.names)}"
                raise ConfigError(problem, key)
            kind = schema.field(name).type
            inexact = name in self.keys and pa.types.is_floating(kind)
            if inexact or pa.types.is_nested(kind) or pa.types.is_null(kind):
                problem = f"Column `{name}` is {type_name(kind)}, which cannot be compared exactly."
                raise ConfigError(f"{problem} Cast it, or name another.", key)
        if self.delete_when is not None:
            with under_config_key("export", "delete_when"):
                parse(self.delete_when).condition_columns(schema)
        if not self.keeps_history:
            return schema
        for name in sorted({VALID_FROM, VALID_TO}.intersection(schema.names)):
            problem = f"`history` adds the column `{name}`, which the rows have. Rename theirs."
            raise ConfigError(problem, ("export", "mode"))
        kind = schema.field(self.order_by).type
        return pa.schema([*schema, (VALID_FROM, kind), (VALID_TO, kind)])

    def marked(self, frame: Frame) -> Frame:
        """The rows with `DELETES`. Raises `InputError` if one has no key."""
        for name in self.ranking if self.keeps_history else self.keys:
            if frame[name].null_count:
                raise InputError(
                    f"`{name}` is null in some rows, so they cannot be matched, and the output is "
                    "unchanged. Filter them out, or set them aside with "
                    "`expect_column_values_to_not_be_null` and `on_failure: quarantine`."
                )
        if self.delete_when is None:
            return frame.assign({DELETES: frame.backend.full(False, frame.rows, pa.bool_())})
        return frame.assign({DELETES: parse(self.delete_when).mask(frame)})

    def key_columns(self, frame: Frame) -> list[Column]:
        """Those of a frame."""
        return [frame[name] for name in self.keys]
