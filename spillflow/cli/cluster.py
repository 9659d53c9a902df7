"""`spillflow cluster up`."""

import argparse
import signal
import threading
from pathlib import Path

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    cluster = commands.add_parser("cluster", help="keep a warm cluster for runs to join")
    actions = cluster.add_subparsers(metavar="ACTION", required=True)
    parser = actions.add_parser("up", help="start it, and hold its GPUs until interrupted")
    parser.add_argument("file", nargs="?", metavar="FILE", help="take `cluster` from this pipeline")
    options.add_settings(parser)
    parser.set_defaults(handler=_up)


def _up(arguments: argparse.Namespace) -> None:
    from distributed import Client

    from spillflow.cluster.attach import advertise
    from spillflow.cluster.provision import provision_cluster
    from spillflow.cluster.spec import estimate_cluster
    from spillflow.config.load import load_cluster
    from spillflow.config.operations import RunConfig
    from spillflow.runtime import Runtime

    path = Path(arguments.file) if arguments.file else None
    config = load_cluster(path, arguments.profile, options.overrides_of(arguments))
    # A pipeline that names this cluster's address can also be the file that it is started from.
    config = config.model_copy(update={"address": None})
    estimate_cluster(config)
    stop = threading.Event()
    with provision_cluster(config, RunConfig().lock_timeout, print, may_join=False) as provided:
        assert provided.claim is not None
        address = provided.target.scheduler_address
        with Client(provided.target, set_as_default=False) as client:
            Runtime.on(client, provided.spec)
            advertise(client, config, provided.spec)
        provided.claim.advertise(address)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        print(provided.spec.describe())
        print(f"Dask dashboard: {provided.target.dashboard_link}")
        print(f"Ready. Join it with --set cluster.address={address}", flush=True)
        stop.wait()
