"""An operator: some controllers, and the command line that runs and installs them."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from reconciler.controller.controller import Controller
from reconciler.controller.operator import BaseOperator

if TYPE_CHECKING:
    import typer

Function = TypeVar("Function", bound=Callable[..., Any])


class Operator(BaseOperator):
    """`name` is the operator's field manager and names its Lease. Under a new name, owners must be handed over."""

    def __init__(self, name: str, *controllers: Controller[Any]) -> None:
        super().__init__(name, *controllers)
        self._run_options: list[Callable[..., None]] = []
        self._install_options: list[Callable[..., Any]] = []

    def run_options(self, function: Function) -> Function:
        """Decorate a function whose typer parameters become flags of `run`. It is called before the operator starts."""
        self._run_options.append(function)
        return function

    def install_options(self, function: Function) -> Function:
        """Decorate a function whose typer parameters become flags of `install` and `install render`.

        It returns the `InstallOptions` that they stand for.
        """
        self._install_options.append(function)
        return function

    @cached_property
    def cli(self) -> "typer.Typer":
        """The typer application, for adding commands of your own."""
        from reconciler.cli.app import build_app

        return build_app(self, self._run_options, self._install_options)

    def main(self) -> NoReturn:
        """Run the command that the process's arguments name, and exit."""
        from reconciler.cli.app import run_app

        run_app(self.cli)
