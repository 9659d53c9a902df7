"""The `spillflow` command. Each command's module imports its heavy libraries only when it runs."""

import argparse
import importlib
import io
import json
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from spillflow.cli.stdout import reserved_stdout
from spillflow.core import telemetry
from spillflow.core.errors import SpillflowError
from spillflow.core.version import __version__

_COMMANDS = (
    "run",
    "demo",
    "init",
    "peek",
    "plan",
    "preview",
    "test",
    "schema",
    "doctor",
    "serve",
    "deploy",
    "backfill",
    "scale",
    "cluster",
    "rollback",
    "history",
    "replay",
)
_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    """Each module's `register(commands)` adds a parser, with its function as `handler`."""
    parser = argparse.ArgumentParser(
        prog="spillflow",
        description="GPU data pipelines from a YAML file: ingest, validate, transform, export.",
        epilog="Exit codes: 0 done, 1 failed, 2 bad config or input, 3 quality gate failed.",
    )
    parser.add_argument("--version", action="version", version=f"spillflow {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        importlib.import_module(f"spillflow.cli.{name}").register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit code. Without `argv`, the command is this process."""
    telemetry.disable_telemetry()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names from data must not end a command under a locale that cannot spell them.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    as_json = getattr(arguments, "reports_json", False) or getattr(arguments, "json", False)
    stdout = reserved_stdout(for_good=argv is None) if as_json else nullcontext(sys.stdout)
    with stdout as arguments.stdout:
        return _handle(arguments)


def _handle(arguments: argparse.Namespace) -> int:
    try:
        return int(arguments.handler(arguments) or 0)
    except SpillflowError as error:
        from spillflow.config.secrets import redact

        message = redact(str(error))
        print(f"Error: {message}", file=sys.stderr)
        if getattr(arguments, "reports_json", False):
            failure = {"status": "failed", "exit_code": error.exit_code, "error": message}
            if (summary := getattr(error, "summary", None)) is not None:
                failure = summary.model_dump(mode="json") | failure
            print(json.dumps(failure), file=arguments.stdout)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
