"""An operator's commands, run in this process, which saves two seconds of imports each time."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import anyio
import pytest
import structlog

from reconciler import to_yaml


class Ending(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a mistake gets."""
        assert not self.out
        [line] = self.err.splitlines()
        assert line.startswith("error: ")
        return line


def invoke(operator, *arguments):
    out, err, logging = (
        io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True),
        io.StringIO(),
        structlog.get_config(),
    )
    argv = patch.object(sys, "argv", [operator.name, *map(str, arguments)])
    try:
        with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
            operator.main()
    finally:
        structlog.configure(**logging)
    return Ending(ending.value.code, out.buffer.getvalue().decode(), err.getvalue())


class Commands:
    """Runs in a thread, because the fault proxy is on the test's event loop. No operator may run in the process."""

    def __init__(self, operator, world, directory, *flags, kubeconfig=None):
        self._operator, self._file = operator, directory / "proposed.yaml"
        self._flags = ("-n", world.namespace, "--kubeconfig", kubeconfig or world.proxy.kubeconfig, *flags)

    async def plan(self, *objects, output="json"):
        self._file.write_text(to_yaml(objects))
        return await self._run("plan", "-f", self._file, "-o", output)

    async def status(self, name, output="json"):
        return await self._run("status", name, "-o", output)

    async def _run(self, *arguments):
        return await anyio.to_thread.run_sync(invoke, self._operator, *arguments, *self._flags)


def steps(ending, owner=0):
    """The steps of a plan, by `verb Kind name`."""
    return {f"{each['verb']} {each['kind']} {each['name']}": each for each in ending.json["owners"][owner]["steps"]}


def nodes(tree):
    """Every resource of a status report, by `Kind name`."""
    found = {f"{tree['kind']} {tree['name']}": tree} if "exists" in tree else {}
    for child in tree.get("components") or tree.get("resources") or ():
        found |= nodes(child)
    return found
