"""`spillflow serve`."""

import argparse
from contextlib import ExitStack

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("serve", help="deploy pipelines and run them from this process")
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="pipelines' YAML files, or folders of them"
    )
    options.add_select(parser)
    parser.add_argument(
        "--port", type=int, default=4200, help="of the server, if one is started (%(default)s)"
    )
    options.add_settings(parser)
    parser.set_defaults(handler=_serve)


def _serve(arguments: argparse.Namespace) -> None:
    units = options.load_to_deploy(arguments)

    from prefect import serve

    from spillflow.cli.server import configured_server, local_server
    from spillflow.flows.deployments import describe, path_of, require_deployable

    require_deployable(units)
    with ExitStack() as stack:
        url = configured_server() or stack.enter_context(local_server(arguments.port))
        deployments = [
            deployment
            for unit in units
            for _, deployment in describe(
                unit, str(path_of(unit).absolute()), options.default_parameters(arguments)
            )
        ]
        print(f"Serving at {url.removesuffix('/api')}. Runs start by schedule, in the UI, or with:")
        for deployment in deployments:
            print(f"  PREFECT_API_URL={url} prefect deployment run '{deployment.full_name}'")
        print("Press Ctrl-C to stop.", flush=True)
        serve(*deployments, print_starting_message=False)
