"""Follows docs/tutorial.md: writes its files, runs its commands, and checks what it says they give.

A `yaml` or `python` block is the file that its first line names. An `sh` block is run. Each line of
a `text` block must be a line of the last command's output, in order, where `...` is any text.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sysconfig

from tests.pages import code_blocks
from tests.project import REPOSITORY
from tests.servers import background, eventually

DEFAULT_SERVER = "http://127.0.0.1:4200"


def assert_shows(output, expected):
    lines = iter(output.splitlines())
    for wanted in expected.splitlines():
        pattern = ".*".join(map(re.escape, wanted.split("...")))
        assert any(re.fullmatch(pattern, line) for line in lines), f"no {wanted!r} in:\n{output}"


def shell(script, folder, env):
    """The output of a script in which every command succeeds, unless the next shows its code."""
    script = re.sub(r'\n(echo "exit code \$\?")', r" || \1", script)
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}"
    return done.stdout


def test_the_tutorial_gives_what_it_says(tmp_path, prefect):
    path = os.pathsep.join([sysconfig.get_path("scripts"), prefect.env["PATH"]])
    env = {**prefect.env, "PATH": path, "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    env["CLONE"] = str(REPOSITORY)
    log, output = tmp_path / "serve.log", ""

    def deployments():
        where = {"deployments": {"name": {"any_": ["orders"]}}}
        return prefect.request("POST", "/deployments/filter", where)

    with contextlib.ExitStack() as stack:
        for language, block in code_blocks("tutorial.md"):
            text = block.replace(DEFAULT_SERVER, prefect.url.removesuffix("/api"))
            if language == "text":
                assert_shows(output, text)
                if "exit code 3" in text:
                    assert not (tmp_path / "out" / "orders").exists()
            elif language != "sh":
                (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
            elif text.startswith("spillflow serve"):
                words = shlex.split(text)
                serve = stack.enter_context(background(*words, log=log, env=env, cwd=tmp_path))
                eventually(lambda serve=serve: serve.poll() or deployments(), "it to serve")
                output = log.read_text()
                assert "Press Ctrl-C" in output
            else:
                output = shell(text, tmp_path, env)
        (deployment,) = deployments()
    schedule = deployment["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == ("30 2 * * *", "Europe/Paris")
