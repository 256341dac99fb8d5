"""The fork server's own side. Python runs this before the controller's program, and each fork goes on into that.

It uses the standard library alone, since the controller may have an interpreter of its own.
"""

import gc
import importlib
import os
import sys
import threading
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from multiprocessing.connection import Connection
from pathlib import Path

PIPE_VARIABLE = "CRASHTEST_FORK_SERVER"
NOT_PYTHON = "the command must be Python 3.10 or later, or a Python script, with no wrapper and no -E, -I or -S"


def _step_aside() -> None:
    """Leave the path, so that no child becomes a server too, and run any sitecustomize that this one has hidden."""
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)[2]
    sys.path.remove(str(Path(__file__).parent))
    if (spec := PathFinder.find_spec(__name__)) and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


def _import(name: str) -> None:
    try:
        importlib.import_module(name)
    except BaseException as error:
        hint = "; it must be installed, or on PYTHONPATH" if isinstance(error, ModuleNotFoundError) else ""
        raise RuntimeError(f"cannot import {name}: {type(error).__name__}: {error}{hint}") from None
    if threading.active_count() > 1:
        raise RuntimeError(f"importing {name} starts a thread, which a fork would lack; leave it out")


def _serve(explorer: Connection) -> None:
    """Returns only in a fork."""
    argv, modules = explorer.recv()
    # A script's own first line may put an interpreter before it. Any other difference is a wrapper's doing.
    if getattr(sys, "orig_argv", [])[-len(argv) :] != argv:
        raise RuntimeError(NOT_PYTHON)
    _step_aside()
    # Imports make little garbage, and looking for it takes a sixth of their time.
    gc.disable()
    for name in modules:
        _import(name)
    # Or each fork's collector would walk all that was imported, and so copy its pages.
    gc.freeze()
    gc.enable()
    # Or each fork would write these again.
    sys.stdout.flush()
    sys.stderr.flush()
    while True:
        group, changes = explorer.recv()
        if not (pid := os.fork()):
            os.setpgid(0, group)
            for name, value in changes.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
            explorer.send(os.getpid())
            return
        explorer.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "sitecustomize":
    with Connection(int(os.environ.pop(PIPE_VARIABLE))) as _explorer:
        try:
            _serve(_explorer)
        except BaseException as error:
            # Python would print the error, and go on to run the controller in the server.
            try:
                _explorer.send(str(error))
            finally:
                os._exit(1)
