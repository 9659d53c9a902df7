import json
import subprocess
import sys

from tests.project import environment

NOISY = """
import atexit, ctypes, os, subprocess, sys
from spillflow.cli import main, run
from spillflow.core.errors import InputError

def noisy(arguments):
    print("from Python")
    ctypes.CDLL(None).puts(b"from C")
    subprocess.run(["echo", "from a child"])
    atexit.register(os.write, 1, b"at exit")
    raise InputError("No luck.")

run.run = noisy
sys.exit(main())
"""


def test_json_has_standard_output_to_itself():
    command = [sys.executable, "-c", NOISY, "run", "any.yaml", "--json"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert json.loads(done.stdout) == {"status": "failed", "exit_code": 2, "error": "No luck."}
    for noise in ("from Python", "from C", "from a child", "at exit"):
        assert noise in done.stderr
