"""A run that is killed at any step, and then run again, leaves each row exactly once.

`make test-publishing` tries every step, and `make test-ops` only some.
"""

import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.project import command, environment
from tests.sinks.scenario import Scenario

pytestmark = pytest.mark.ops
EVERY_STEP = "SPILLFLOW_TEST_MOVES" in os.environ


@pytest.mark.timeout(0 if EVERY_STEP else 300)
@pytest.mark.parametrize(
    ("source", "sink", "mode", "stride"),
    [
        ("sqlite", "parquet", "append", 6),
        ("files", "delta", "merge", 6),
        ("files", "sqlite", "merge", 13),
        ("files", "postgresql", "append", 15),
    ],
)
def test_a_kill_at_each_step_and_a_rerun(tmp_path, request, source, sink, mode, stride):
    server = request.getfixturevalue("postgresql") if sink == "postgresql" else None
    scenario = Scenario(tmp_path, server, source, sink, mode)
    scenario.deliver([scenario.event(0, 0, "U", "p")])
    scenario.project.run()
    outcomes, pipes = set(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    killing = command("tests.operations.killing", scenario.project.file)
    with subprocess.Popen(
        killing, env=environment(), cwd=Path(__file__).parents[2], **pipes
    ) as runs:
        for moment in itertools.count(0, 1 if EVERY_STEP else stride):
            before = len(scenario.events)
            changes = [(moment, 0, "UD"[moment % 2], "q"), (moment + 1, 0, "U", "p")]
            scenario.deliver([scenario.event(*each) for each in changes])
            old, new = scenario.expected(before), scenario.expected(None)
            print(moment, file=runs.stdin, flush=True)
            if (code := int(runs.stdout.readline())) == 0:
                break
            assert code == -signal.SIGKILL
            found = scenario.found()
            assert found in (old, new)
            outcomes.add(found == new)
            scenario.project.run()
            assert scenario.found() == new
    assert scenario.found() == new
    assert outcomes >= {False, EVERY_STEP}
    assert not [name for name in scenario.target.tables() if "_load_" in name]
