"""The `reconciler` command, run in this process."""

from types import SimpleNamespace

from controllers.main import main
from tests.cli.invoking import invoke


def invoke_shipped(*arguments):
    return invoke(SimpleNamespace(name="reconciler", main=main), *arguments)
