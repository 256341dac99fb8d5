"""Running the explorer as a user does."""

import re
import signal
import sys

from reconciler.testing import Process
from tests.controllers.invoking import invoke_shipped
from tests.world import ROOT


def cache(wanted):
    return {"patch": {"object": "site/blog", "merge": {"spec": {"cache": wanted}}}}


APPLY = {"apply": "site.yaml"}
ON_AND_OFF = [APPLY, cache(True), cache(False)]


def in_this_process(*arguments):
    """The command's exit code and output."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    ending = invoke_shipped("crashtest", *arguments)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return ending.code, ending.out + ending.err


def start(scenario, *arguments):
    command = [sys.executable, "-m", "controllers.main", "crashtest", scenario, *arguments]
    return Process(command, log=scenario.with_name("output"), cwd=ROOT)


def as_a_process(scenario):
    with start(scenario) as process:
        return process.wait(600), process.output()


def diverged(output):
    return re.findall(r"^DIVERGED (\S+)", output, re.MULTILINE)
