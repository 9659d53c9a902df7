"""A pipeline file with several outputs, as one pipeline for each."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from spillflow.config.base import StrictModel
from spillflow.config.export import ExportConfig
from spillflow.config.pipeline import ParsedStep, PipelineConfig, TablesConfig
from spillflow.config.validate import OutputConfig
from spillflow.core.errors import Key

MAIN_OUTPUT = "export"
"""The name of the output that the top-level `export` is, beside `outputs`."""


class NamedOutputConfig(StrictModel):
    """One of [several outputs](projects.md#several-outputs). It starts after `transform`."""

    transform: list[ParsedStep] = Field(default_factory=list)
    """Its own steps."""
    validation: OutputConfig = Field(default_factory=OutputConfig, alias="validate")
    """What the rows that it would write must satisfy."""
    export: ExportConfig
    """Where to publish it."""


class OutputsConfig(TablesConfig):
    """A pipeline over tables. It needs `export` or `outputs`, and `source` or a query."""

    export: ExportConfig | None = None
    """Where to publish."""
    outputs: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], NamedOutputConfig] = Field(
        default_factory=dict
    )
    """More outputs by name, beside `export` or in its place."""

    @model_validator(mode="after")
    def _check_outputs(self) -> Self:
        if self.export is None and not self.outputs:
            raise ValueError("needs `export`, or an entry under `outputs`")
        if MAIN_OUTPUT in self.outputs:
            raise ValueError(f"`{MAIN_OUTPUT}` cannot be the name of one of `outputs`")
        if self.export is None and self.validation.output != OutputConfig():
            raise ValueError("`validate.output` is about `export`. Give each output a `validate`")
        return self

    def split(self) -> dict[str, PipelineConfig]:
        """For each output, the pipeline that would make it alone."""
        shared = {name: getattr(self, name) for name in TablesConfig.model_fields}
        given = self.model_fields_set - {"outputs"} | {"export", "transform", "validation"}

        def alone(**own: Any) -> PipelineConfig:
            return PipelineConfig.model_construct(set(given), **(shared | own))

        configs = {MAIN_OUTPUT: alone(export=self.export)} if self.export else {}
        for name, output in self.outputs.items():
            configs[name] = alone(
                name=f"{self.name}.{name}",
                transform=[*self.transform, *output.transform],
                validation=self.validation.model_copy(update={"output": output.validation}),
                export=output.export,
            )
        return configs


def key_in_file(key: Key, output: str | None, shared_steps: int) -> Key:
    """Where a key of one output's pipeline is written."""
    if output is None or output == MAIN_OUTPUT:
        return key
    match key:
        case ("export", *rest):
            return ("outputs", output, "export", *rest)
        case ("validate", "output", *rest):
            return ("outputs", output, "validate", *rest)
        case ("transform", int(index), *rest) if index >= shared_steps:
            return ("outputs", output, "transform", index - shared_steps, *rest)
    return key
