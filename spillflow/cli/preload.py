"""Having other processes import what a run will need, while this one imports and plans."""

import argparse
from contextlib import suppress
from pathlib import Path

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

        path = Path(arguments.file)
        layers = merge_layers(path, arguments.profile, options.overrides_of(arguments))
        preload_gx(layers.values.get("validate"))

        from spillflow.cluster.forkserver import preload_workers
        from spillflow.config.cluster import ClusterConfig

        context = {"base": str(path.absolute().parent)}
        cluster = layers.values.get("cluster") or {}
        preload_workers(ClusterConfig.model_validate(cluster, context=context))
