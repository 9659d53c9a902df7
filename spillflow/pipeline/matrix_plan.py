"""What can be known of a run over arrays before a cluster starts."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spillflow.cluster.spec import estimate_cluster
from spillflow.config.load import Pipeline
from spillflow.config.matrix import MatrixConfig
from spillflow.core.errors import MissingInputError, under_config_key
from spillflow.core.formats import digest
from spillflow.core.version import __version__
from spillflow.matrix.program import Program, compile_program
from spillflow.matrix.sources import ArraySource, list_inputs, scan_array
from spillflow.matrix.write import ENCODERS
from spillflow.pipeline.base import Idle, RunPlan, refuse_overlap
from spillflow.pipeline.increment import plan_overwrite
from spillflow.sinks.choose import sink_for
from spillflow.sources import SourceFile

_IN_THE_RECIPE: dict[str, Any] = {
    "source": {"arrays"},
    "validation": True,
    "transform": True,
    "export": {"format", "arrays"},
}
_PATHS: dict[str, Any] = {"source": {"arrays": {"__all__": {"path": True, "table": {"path"}}}}}


@dataclass(frozen=True)
class MatrixPlan(RunPlan):
    """A run over arrays."""

    config: MatrixConfig
    sources: Mapping[str, ArraySource]

    @property
    def decoded_bytes(self) -> int:
        return sum(each.decoded_bytes for each in self.sources.values())

    @functools.cached_property
    def program(self) -> Program:
        """The steps, bound to the shapes that metadata gave."""
        return self.bind()

    def check(self) -> None:
        _ = self.program

    def bind(self) -> Program:
        """Checks the steps, checks and export against the sources' shapes as they are now known."""
        with self.pipeline.located():
            return compile_program(self.config, {n: s.spec for n, s in self.sources.items()})


def inputs_of(config: MatrixConfig) -> dict[str, Sequence[SourceFile]]:
    """Each array's files."""
    arrays, options = config.source.arrays, config.source.storage_options
    return {name: list_inputs(name, each, options) for name, each in arrays.items()}


def plan_matrices(pipeline: Pipeline, config: MatrixConfig, again: bool) -> MatrixPlan | Idle:
    """Reads config and headers. With `again`, an output that is up to date is made anew."""
    arrays = config.source.arrays
    cluster = estimate_cluster(config.cluster)
    destination = sink_for(config.export)
    with under_config_key("export", "format"):
        ENCODERS[config.export.format].require_library()
    refuse_overlap([path for each in arrays.values() for path in each.paths], destination)
    try:
        inputs = inputs_of(config)
    except MissingInputError as error:
        if config.source.on_missing == "fail":
            raise
        return Idle(pipeline, destination, "skipped", str(error))
    settings = config.model_dump(
        mode="json", include=_IN_THE_RECIPE, exclude=_PATHS, exclude_defaults=True
    )
    recipe = digest([__version__, settings, [(n, len(files)) for n, files in inputs.items()]])
    current = destination.current()
    listed = [file for files in inputs.values() for file in files]
    increment = plan_overwrite(listed, destination, current, recipe, again)
    if current is not None and not increment.files:
        return Idle.up_to_date(pipeline, destination, current, increment)
    sources = {}
    for name, each in arrays.items():
        with under_config_key("source", "arrays", name):
            sources[name] = scan_array(each, inputs[name], config.source.storage_options)
    return MatrixPlan(pipeline, destination, current, increment, recipe, cluster, config, sources)
