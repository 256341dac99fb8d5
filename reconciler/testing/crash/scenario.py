"""A scenario file: the controller's command, and what is done to the cluster."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from reconciler.api.durations import parse_duration
from reconciler.api.errors import describe_invalid
from reconciler.api.resource import Model
from reconciler.kube.files import FileError, read_document, read_manifests
from reconciler.kube.kinds import Object

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class ScenarioError(Exception):
    """The scenario is wrong, or its controller cannot start or settle even when left alone."""


def _text(value: Any) -> Any:
    """YAML reads `8080` and `true` as a number and a boolean, and a command line wants them as they were written."""
    return str(value).lower() if isinstance(value, bool) else str(value) if isinstance(value, int | float) else value


def _reference(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9.-]*/[^/%]+", text):
        raise ValueError(f"{text!r} is not KIND/NAME, such as website/blog")
    return text


def _service_account(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", text):
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return text


def _module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"{text!r} is not a module's name as in an import, such as kubernetes_asyncio")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError(f"{text!r} is not the name of a variable, such as MONITORS_URL")
    return text


def _with_port(command: list[str]) -> list[str]:
    if not any("{port}" in each for each in command):
        raise ValueError('no argument has "{port}", which tells the stand-in where to listen')
    return command


def _url_path(text: str) -> str:
    if not re.fullmatch(r"/[!-~]*", text):
        raise ValueError(f"{text!r} is not a path on the stand-in, such as /monitors")
    return text


def _manifests(name: Any, info: ValidationInfo) -> "Files":
    if not isinstance(name, str):
        raise ValueError("give the path of a file or a folder")
    assert info.context
    path = info.context["folder"] / name
    folder = path.parent if path.name in _KUSTOMIZATIONS else path
    kustomized = sorted(each.parent for file in _KUSTOMIZATIONS for each in folder.rglob(file))
    if kustomized and folder not in kustomized:
        raise ValueError(f"{name} has kustomize folders within it, such as {kustomized[0]}; name the one to build")
    if not (objects := _kustomize(info.context["kubectl"](), folder) if kustomized else read_manifests(path)):
        raise ValueError(f"{name} holds no objects")
    return Files(name=name, objects=objects)


def _kustomize(kubectl: Path, folder: Path) -> list[Object]:
    with tempfile.NamedTemporaryFile(suffix=".yaml") as built:
        done = subprocess.run([kubectl, "kustomize", folder.absolute()], stdout=built, stderr=subprocess.PIPE)
        if done.returncode:
            raise ValueError(f"kustomize cannot build it: {' '.join(done.stderr.decode(errors='replace').split())}")
        return read_manifests(Path(built.name))


class _Strict(Model):
    model_config = ConfigDict(extra="forbid", validate_by_name=False)


class Files(Model):
    name: str
    objects: list[Object]


Text = Annotated[str, BeforeValidator(_text)]
Command = Annotated[list[Text], Field(min_length=1)]
Seconds = Annotated[float, BeforeValidator(lambda v: parse_duration(v) if isinstance(v, str) else v), Field(gt=0)]
Reference = Annotated[str, AfterValidator(_reference)]
ManifestFiles = Annotated[Files, BeforeValidator(_manifests)]


class WaitFor(_Strict):
    object: Reference
    condition: str = "Ready"
    json_path: str | None = None
    equals: Text | None = None

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if self.json_path is not None and "condition" in self.model_fields_set:
            raise ValueError("give condition or jsonPath, not both")
        if self.equals is not None and not self.json_path:
            raise ValueError("equals needs a jsonPath, such as .status.phase")
        return self


class Patch(_Strict):
    object: Reference
    merge: dict[str, Any]


class Step(_Strict):
    apply: ManifestFiles | None = None
    patch: Patch | None = None
    delete: Reference | None = None
    wait_for: WaitFor | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if sum(each is not None for each in (self.apply, self.patch, self.delete)) != 1:
            raise ValueError("a step has exactly one of apply, patch and delete")
        return self

    def __str__(self) -> str:
        if self.apply:
            return f"apply {self.apply.name}"
        return f"patch {self.patch.object}" if self.patch else f"delete {self.delete}"


class Setup(_Strict):
    apply: ManifestFiles | None = None
    run: Command | None = None


class Settle(_Strict):
    quiet: Seconds = 1.0
    patience: Seconds = 10.0
    timeout: Seconds = 90.0
    hold: Seconds = 8.0

    @property
    def retry(self) -> float:
        """The patience for a controller that has yet to retry a failed write. kopf waits a minute to."""
        return self.patience if "patience" in self.model_fields_set else 70.0


class HttpService(_Strict):
    env: Annotated[str, AfterValidator(_variable)]
    command: Annotated[Command, AfterValidator(_with_port)]
    state: Annotated[str, AfterValidator(_url_path)] | None = None

    @property
    def name(self) -> str:
        return self.env.lower().removesuffix("_url")


class OutputOf(_Strict):
    """Stands for what a command prints, anywhere in the settings of an installed service."""

    output_of: Command


def _with_commands(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_commands(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "outputOf" in value:
        return OutputOf.model_validate(value)
    return {name: _with_commands(each) for name, each in value.items()}


class Services(Model):
    """Any key but `http` has the settings of an installed service."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[dict[str, Any], AfterValidator(_with_commands)]] = Field(init=False)

    http: list[HttpService] = Field(default_factory=list)

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        return self.__pydantic_extra__


class Scenario(_Strict):
    command: Command
    preload: list[Annotated[str, AfterValidator(_module)]] = Field(default_factory=list)
    setup: list[Annotated[Setup, BeforeValidator(lambda v: {"apply": v} if isinstance(v, str) else v)]] = Field(
        default_factory=list
    )
    steps: Annotated[list[Step], Field(min_length=1)]
    env: dict[str, Text] = Field(default_factory=dict)
    check: list[Command] = Field(default_factory=list)
    service_account: Annotated[str, AfterValidator(_service_account)] | None = None
    ignore: list[str] = Field(default_factory=list)
    wait_for: WaitFor | None = None
    settle: Settle = Field(default_factory=Settle)
    services: Services = Field(default_factory=Services)

    @model_validator(mode="after")
    def _one_use_of_each_variable(self) -> Self:
        taken = set(self.env)
        for number, service in enumerate(self.services.http):
            if service.env in taken:
                raise ValueError(f"services.http[{number}].env: {service.env} is also set by env or another stand-in")
            taken.add(service.env)
        return self

    def describe_step(self, number: int) -> str:
        """Step 0 is the controller's start."""
        return f"step {number} ({self.steps[number - 1]})" if number else "start-up"


def load_scenario(path: Path, kubectl: Callable[[], Path]) -> Scenario:
    """`kubectl` is called only if there is a kustomize folder to build."""
    try:
        return Scenario.model_validate(read_document(path), context={"folder": path.parent, "kubectl": kubectl})
    except FileError as error:
        raise ScenarioError(str(error)) from None
    except ValidationError as error:
        raise ScenarioError(f"{path}: {describe_invalid(error)}") from None
