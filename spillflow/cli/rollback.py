"""`spillflow rollback`."""

import argparse

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("rollback", help="restore an earlier version of an output")
    parser.add_argument("file", metavar="FILE", help="the pipeline's YAML file, or its output")
    parser.add_argument("--to", type=int, metavar="N", help="by default, the version before")
    parser.add_argument("--list", action="store_true", help="only show the versions")
    parser.add_argument("--date", help="the day or time that {{ date }} stands for")
    options.add_output(parser)
    options.add_settings(parser)
    parser.set_defaults(handler=_rollback)


def _rollback(arguments: argparse.Namespace) -> None:
    from spillflow.config.operations import RunConfig
    from spillflow.sinks.choose import existing_output
    from spillflow.sinks.rollback import require_output, roll_back

    if arguments.file.endswith((".yaml", ".yml")):
        config = options.load_output(arguments).config
        export, patience = config.export, config.run
        keys = getattr(export, "storage_options", None)
        destination = existing_output(export.path, keys, export.work_directory)
    else:
        destination, patience = existing_output(arguments.file), RunConfig()
    if not arguments.list:
        restored = roll_back(destination, arguments.to, patience.lock_timeout, print)
        print(f"{destination.path} is at version {restored.number}.")
    current = require_output(destination)
    for manifest in destination.history().versions:
        rows = sum(file.rows for file in manifest.files)
        print(
            f"{'*' if manifest.version == current.version else ' '} {manifest.number:>4}  "
            f"{manifest.created:%Y-%m-%d %H:%M:%S} UTC  {rows:,} rows from "
            f"{len(manifest.inputs):,} files"
        )
