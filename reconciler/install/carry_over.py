"""What an install keeps of the settings that the operator runs with. Pure.

A setting is a flag of `run`, a variable, a Secret of variables, or an annotation of the service account. Its earlier
value is read from the live objects, so it does not matter which release or tool set it. The Deployment records only
digests of the operator's own defaults, which tell a default that may follow the code from a value that someone chose.
"""

import copy
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from reconciler.install.options import Installation, InstallOptions
from reconciler.install.resources import CONTAINER, OWN_FLAGS, container_settings, stamp_account
from reconciler.kube.kinds import Object

DEFAULTS = "reconciler.dev/install-defaults"

_FLAG, _VARIABLE, _SOURCE, _ANNOTATION = "args", "env", "envFrom", "annotations"
_TITLES = {_FLAG: "", _VARIABLE: "the variable ", _SOURCE: "the Secret ", _ANNOTATION: "the annotation "}


class Setting(NamedTuple):
    field: str
    name: str

    def __str__(self) -> str:
        """By name alone, since an author's flag or variable may hold a password."""
        return _TITLES[self.field] + self.name

    def is_called(self, name: str, options: InstallOptions) -> bool:
        """By its own name, or by the flag that sets it, with or without the dashes."""
        flag = f"--{name.removeprefix('--')}"
        is_any_secret = (self.field, flag) == (_SOURCE, "--env-from-secret")
        return is_any_secret or self.name in (name, flag, options.setting_names.get(flag))


Settings = dict[Setting, list[Any]]
"""The items that each setting has in its field. A flag may be repeated."""


@dataclass(frozen=True)
class Carried:
    account: Object
    deployment: Object
    kept: Sequence[str]
    dropped: Sequence[Setting]


def carry_over(
    installation: Installation, wanted: tuple[Object, Object], live: tuple[Object | None, Object | None], manager: str
) -> Carried:
    """Each pair is the ServiceAccount and the Deployment. `manager` is the installer's field manager."""
    (account, deployment), (live_account, live_deployment) = copy.deepcopy(wanted), live
    carry, container = installation.carry, container_of(deployment)
    asked, defaults, stated = map(_of_options, (installation.options, carry.defaults, carry.stated))
    running, recorded = settings_of(live_account, live_deployment), _recorded(live_deployment)
    others = _annotations_of_others(live_account, manager)
    merged, kept, dropped = Settings(), list[str](), list[Setting]()
    for setting in {**running, **asked, **defaults}:
        items, before = asked.get(setting), running.get(setting)
        is_stated = setting in stated or items != defaults.get(setting)
        was_chosen = _digest(before) != recorded.get(" ".join(setting))
        if any(setting.is_called(name, installation.options) for name in carry.drop) and not is_stated:
            dropped += [setting] if before != items else []
        elif was_chosen and not is_stated and before != items and (items or setting not in others):
            kept += [str(setting)] if before else []
            items = before
        if items:
            merged[setting] = items
    # A Secret that is named again goes last, where its keys win.
    merged |= {setting: merged.pop(setting) for setting in asked if setting.field == _SOURCE and setting in merged}

    container[_FLAG] = [each for each in container[_FLAG] if each not in _items(asked, _FLAG)] + _items(merged, _FLAG)
    for holder, field, value in (
        (container, _VARIABLE, _items(merged, _VARIABLE)),
        (container, _SOURCE, _items(merged, _SOURCE)),
        (account["metadata"], _ANNOTATION, dict(_items(merged, _ANNOTATION))),
    ):
        holder.pop(field, None)
        holder |= {field: value} if value else {}
    stamp_account(deployment, account)
    if defaults:
        digests = {" ".join(setting): _digest(items) for setting, items in defaults.items()}
        deployment["metadata"]["annotations"] = {DEFAULTS: json.dumps(digests, sort_keys=True)}
    if live_deployment:
        for holder, theirs, field in (
            (container, container_of(live_deployment), "image"),
            (deployment["spec"], live_deployment["spec"], "replicas"),
        ):
            if field in carry.unset and field in theirs and theirs[field] != holder[field]:
                holder[field] = theirs[field]
                kept.append(f"--{field}={theirs[field]}")
    return Carried(account, deployment, kept, dropped)


def settings_of(account: Object | None, deployment: Object | None) -> Settings:
    return _settings(container_of(deployment), account["metadata"].get(_ANNOTATION, {}) if account else {})


def container_of(deployment: Object | None) -> Object:
    containers = deployment["spec"]["template"]["spec"]["containers"] if deployment else ()
    return next((each for each in containers if each["name"] == CONTAINER), {})


def flag_value(deployment: Object, flag: str) -> str:
    """As the process gets it, or empty. The last of a repeated flag counts."""
    last: str = settings_of(None, deployment).get(Setting(_FLAG, flag), [""])[-1]
    return "" if last == flag else last.removeprefix(f"{flag}=").replace("$$", "$")


def _of_options(options: InstallOptions) -> Settings:
    return _settings(container_settings(options), dict(options.service_account_annotations))


def _settings(container: Object, annotations: Object) -> Settings:
    settings = Settings()
    for setting, item in _each_item(container, annotations):
        settings.setdefault(setting, []).append(item)
    return settings


def _each_item(container: Object, annotations: Object) -> Iterator[tuple[Setting, Any]]:
    flag = ""
    for argument in container.get(_FLAG, ()):
        # A chart's values may give a flag and its value as two arguments.
        flag = argument.partition("=")[0] if argument.startswith("-") else flag
        if flag and flag not in OWN_FLAGS:
            yield Setting(_FLAG, flag), argument
    yield from ((Setting(_VARIABLE, each["name"]), each) for each in container.get(_VARIABLE, ()))
    for each in container.get(_SOURCE, ()):
        yield Setting(_SOURCE, (each.get("secretRef") or each["configMapRef"])["name"]), each
    yield from ((Setting(_ANNOTATION, name), (name, value)) for name, value in annotations.items())


def _items(settings: Settings, field: str) -> list[Any]:
    return [item for setting, items in settings.items() if setting.field == field for item in items]


def _annotations_of_others(account: Object | None, manager: str) -> set[Setting]:
    """An apply leaves these alone, and taking them on would replace the Pods whenever their own writer changed one."""
    metadata = account["metadata"] if account else {}
    entries = (each for each in metadata.get("managedFields", ()) if each.get("manager") == manager)
    ours = {key for each in entries for key in each["fieldsV1"].get("f:metadata", {}).get("f:annotations", ())}
    return {Setting(_ANNOTATION, name) for name in metadata.get(_ANNOTATION, ()) if f"f:{name}" not in ours}


def _recorded(deployment: Object | None) -> dict[str, str]:
    with suppress(msgspec.DecodeError):
        text = deployment["metadata"].get("annotations", {}).get(DEFAULTS, "") if deployment else ""
        return msgspec.json.decode(text, type=dict[str, str])
    return {}


def _digest(items: list[Any] | None) -> str | None:
    return hashlib.sha256(json.dumps(items, sort_keys=True).encode()).hexdigest()[:12] if items else None
