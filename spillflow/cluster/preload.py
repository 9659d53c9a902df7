"""What the server of `forks` imports. Importing this module does the work."""

import os
import signal

# Ctrl-C is the command's to handle, and the server ends when the command does.
_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
try:
    from spillflow.cluster.forkserver import BACKEND_VARIABLE, confirm_server
    from spillflow.cluster.worker import import_libraries

    if os.environ.get("PYTHONSAFEPATH") == BACKEND_VARIABLE:
        del os.environ["PYTHONSAFEPATH"]
    import_libraries("gpu" if os.environ.pop(BACKEND_VARIABLE, None) == "gpu" else "cpu")
    confirm_server()
finally:
    signal.signal(signal.SIGINT, _handler)
