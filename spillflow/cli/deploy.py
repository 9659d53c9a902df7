"""`spillflow deploy`."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from spillflow.cli import options
from spillflow.core.errors import ConfigError

if TYPE_CHECKING:
    from spillflow.flows.deployments import CodeSource


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("deploy", help="create Prefect deployments and their work pool")
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="or a folder of them; none only creates the pool"
    )
    options.add_select(parser)
    parser.add_argument("--pool", default="spillflow", help="the work pool (%(default)s)")
    parser.add_argument("--pool-type", help="for a new pool: process, or with --image docker")
    parser.add_argument("--job-template", type=Path, metavar="JSON", help="for a new pool")
    parser.add_argument(
        "--folder",
        type=Path,
        help="the project's root here; by default the files' common folder, or their repository",
    )
    parser.add_argument("--worker-folder", help="the root's path on workers; in an image, /app")
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument("--git", metavar="URL", help="each run clones this repository")
    origin.add_argument("--image", help="each run starts this image, which holds the project")
    parser.add_argument("--branch", help="with --git")
    parser.add_argument("--git-token", metavar="BLOCK", help="a Secret block with an access token")
    options.add_settings(parser)
    parser.set_defaults(handler=_deploy)


def _deploy(arguments: argparse.Namespace) -> None:
    units = options.load_to_deploy(arguments)
    template = _template(arguments.job_template)

    from spillflow.cli.server import configured_server
    from spillflow.flows import deployments

    source = _source(arguments)
    deployments.require_deployable(units)
    for unit in units:
        deployments.locate_in(source, unit)
    if configured_server() is None:
        raise ConfigError(
            "Deployments need a Prefect server, and none is configured. Set PREFECT_API_URL, "
            "or use `spillflow serve`, which starts one."
        )
    wanted = arguments.pool_type or ("docker" if arguments.image else "process")
    kind = deployments.ensure_pool(arguments.pool, wanted, template)
    if (arguments.pool_type and kind != wanted) or (arguments.image and kind == "process"):
        raise ConfigError(f"The pool `{arguments.pool}` is of type {kind}. Name another --pool.")
    for unit in units:
        for name in deployments.deploy(
            unit, source, arguments.pool, options.default_parameters(arguments)
        ):
            print(f"Deployed. Run it with: prefect deployment run '{name}'")
    print(f"Start a worker with: prefect worker start --pool '{arguments.pool}'")


def _template(path: Path | None) -> dict[str, Any] | None:
    try:
        return None if path is None else dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"{path} cannot be read as a job template: {error}") from None


def _source(arguments: argparse.Namespace) -> CodeSource:
    from spillflow.flows.deployments import CodeSource

    paths = [Path(file).resolve() for file in arguments.files] or [Path.cwd()]
    folders = [path if path.is_dir() else path.parent for path in paths]
    common = Path(os.path.commonpath(folders))
    given = arguments.folder and arguments.folder.resolve()
    if arguments.image:
        return CodeSource.image(
            given or Path.cwd(), arguments.image, arguments.worker_folder or "/app"
        )
    if not arguments.git:
        return CodeSource.folder(given or common, arguments.worker_folder)
    url = urlsplit(arguments.git)
    if url.password or (url.username and url.scheme.startswith("http")):
        raise ConfigError("The URL holds a credential, which Prefect would show. Use --git-token.")
    root = given or next((f for f in [common, *common.parents] if (f / ".git").exists()), None)
    if root is None:
        raise ConfigError(f"{common} is in no git repository. Give the root with --folder.")
    return CodeSource.git(root, arguments.git, arguments.branch, arguments.git_token)
