"""Having other processes import what a run will need, while this one imports and plans."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from spillflow.cli import options


def preload(arguments: argparse.Namespace) -> None:
    """None of them takes a GPU, a port or a lock, and each ends with this process.

    Each starts as soon as enough is imported here to know that it is wanted.
    """
    from spillflow.cli.temporary_server import preload_server

    preload_server()
    # Loading the whole file reports a mistake, with any other that it has.
    with suppress(ValueError):
        from spillflow.config.layers import merge_layers
        from spillflow.quality.gx_process import preload_gx

        path, overrides = Path(arguments.file), options.overrides_of(arguments)
        files = _files_in(path) if path.is_dir() else [path]
        every = [merge_layers(file, arguments.profile, overrides).values for file in files]
        sections = [section for values in every for section in _gates(values)]
        # Custom expectations need the library in this process, for all of a folder's pipelines.
        if not any(section.get("modules") for section in sections):
            for section in sections:
                preload_gx(section)

        from spillflow.cluster.forkserver import preload_workers
        from spillflow.config.cluster import ClusterConfig

        context = {"base": str(files[0].absolute().parent)}
        clusters = [each["cluster"] for each in every if isinstance(each.get("cluster"), dict)]
        cluster = {key: value for each in clusters for key, value in each.items()}
        preload_workers(ClusterConfig.model_validate(cluster, context=context))


def _files_in(folder: Path) -> list[Path]:
    from spillflow.pipeline.project import pipeline_files

    return pipeline_files(folder)


def _gates(values: dict[str, Any]) -> list[dict[str, Any]]:
    """A file's `validate` sections: its own, its side sources' and its outputs'."""
    named = [values.get("sources"), values.get("outputs")]
    owners = [
        values,
        *(each for group in named if isinstance(group, dict) for each in group.values()),
    ]
    sections = (owner.get("validate") for owner in owners if isinstance(owner, dict))
    return [section for section in sections if isinstance(section, dict)]
