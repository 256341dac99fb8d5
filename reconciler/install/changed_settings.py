"""How an install would change the settings of the operator that is running. Pure."""

from collections.abc import Iterator, Sequence

from reconciler.install.resources import CONTAINER
from reconciler.install.session import describe
from reconciler.kube.kinds import Object


def dropped(live: Object, stored: Object) -> Iterator[str]:
    """A warning, since an upgrade that forgets a flag would lift a limit or remove credentials in silence."""
    if lost := [each for each in _settings(live) if each not in _settings(stored)]:
        yield f"{describe(live)} loses {', '.join(lost)}; each install needs all its flags again"


def sticky_changed(live: Object, wanted: Object, sticky: Sequence[str]) -> Iterator[str]:
    for argument in _container(live).get("args", ()):
        if argument.partition("=")[0] in sticky and argument not in _container(wanted)["args"]:
            yield (
                f"{describe(live)} runs with {argument}, and a change would strand what its owners have; "
                "pass the same value, or delete the Deployment first"
            )


def sticky_added(live: Object, wanted: Object, sticky: Sequence[str]) -> Iterator[str]:
    """Only a warning: the flag may say what was the default, or be needed for the first time."""
    before = _flags(live)
    for flag, argument in _flags(wanted).items():
        if flag in sticky and flag not in before:
            yield (
                f"{describe(live)} gains {argument} while owners exist; if they have resources under another value, "
                "they will stop with an error, and to go back you must delete the Deployment and install again"
            )


def _settings(obj: Object) -> list[str]:
    """By name alone, since an author's flag or variable may hold a password."""
    if obj["kind"] == "ServiceAccount":
        return [f"the annotation {name}" for name in obj["metadata"].get("annotations", ())]
    if obj["kind"] != "Deployment":
        return []
    container = _container(obj)
    secrets = (each["secretRef"] for each in container.get("envFrom", ()) if "secretRef" in each)
    variables = (f"the variable {each['name']}" for each in container.get("env", ()))
    return [*_flags(obj), *variables, *(f"the Secret {each['name']}" for each in secrets)]


def _flags(deployment: Object) -> dict[str, str]:
    return {argument.partition("=")[0]: argument for argument in _container(deployment).get("args", ())}


def _container(deployment: Object) -> Object:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    return next((each for each in containers if each["name"] == CONTAINER), {})
