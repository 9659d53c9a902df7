"""`spillflow serve`."""

import argparse
from contextlib import ExitStack

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("serve", help="deploy pipelines and run them from this process")
    parser.add_argument("files", nargs="+", metavar="FILE", help="the pipelines' YAML files")
    parser.add_argument(
        "--port", type=int, default=4200, help="of the server, if one is started (%(default)s)"
    )
    options.add_settings(parser)
    parser.set_defaults(handler=_serve)


def _serve(arguments: argparse.Namespace) -> None:
    pipelines = [options.load(arguments, file, credentials=False) for file in arguments.files]

    from prefect import serve

    from spillflow.cli.server import configured_server, local_server
    from spillflow.flows.deployments import describe, require_distinct_names

    require_distinct_names(pipelines)
    with ExitStack() as stack:
        url = configured_server() or stack.enter_context(local_server(arguments.port))
        deployments = [
            deployment
            for loaded in pipelines
            for _, deployment in describe(
                loaded, str(loaded.path.absolute()), options.default_parameters(arguments)
            )
        ]
        print(f"Serving at {url.removesuffix('/api')}. Runs start by schedule, in the UI, or with:")
        for deployment in deployments:
            print(f"  PREFECT_API_URL={url} prefect deployment run '{deployment.full_name}'")
        print("Press Ctrl-C to stop.", flush=True)
        serve(*deployments, print_starting_message=False)
