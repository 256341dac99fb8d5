"""The owners that a cluster holds, and what their journals still need of the operator's role."""

import re
from collections.abc import Sequence
from contextlib import suppress

from reconciler.api.rbac import Rule
from reconciler.install.crds import crd_for
from reconciler.install.options import Installation
from reconciler.install.rbac import allows
from reconciler.install.session import InstallError, Session, describe
from reconciler.kube.client import Client
from reconciler.kube.errors import KindNotServed
from reconciler.kube.kinds import Kind, KindName, Object, guess_plural
from reconciler.loop.journal import readable_copies
from reconciler.loop.owner import Serving
from reconciler.operator import Operator

# Releasing a kept object is a patch, and a write that lost a race is followed by a get.
_PRUNING = ("get", "list", "watch", "patch", "delete")


async def list_owners(session: Session, operator: Operator) -> list[Object]:
    owners = []
    for controller in operator.controllers:
        if (definition := controller.owner.definition).existing:
            served_by_us = Serving(operator.name, existing=True).label
            with suppress(KindNotServed):
                owners += await session.client.list(str(definition.kind.name), selector=served_by_us)
            continue
        owners += await _objects_of(session, crd_for(controller.owner))
    return owners


async def list_others(session: Session, installation: Installation) -> list[Object]:
    """What people have made of the kinds that the operator defines and does not reconcile."""
    reconciled = {
        crd_for(each.owner)["metadata"]["name"]
        for each in installation.operator.controllers
        if not each.owner.definition.existing
    }
    crds = (crd for crd in installation.crds if crd["metadata"]["name"] not in reconciled)
    return [
        each for crd in crds for each in await _objects_of(session, crd) if not each["metadata"].get("ownerReferences")
    ]


async def _objects_of(session: Session, wanted: Object) -> list[Object]:
    if not (crd := await session.live(wanted)):
        return []
    # The installed CRD may be another release's, with other versions.
    served = [version["name"] for version in crd["spec"]["versions"] if version["served"]]
    # A list in another version than the stored one needs the conversion webhook, which may not be running yet.
    stored = crd.get("status", {}).get("storedVersions") or []
    served.sort(key=lambda name: name not in stored[:1])
    if not served:
        raise InstallError(f"{describe(crd)} serves no version, so its objects cannot be listed; serve one")
    group, names = crd["spec"]["group"], crd["spec"]["names"]
    with suppress(KindNotServed):
        return await session.client.list(Kind(KindName(group, served[0], names["kind"]), names["plural"], False))
    return []


async def rules_for_pruning(
    client: Client, owners: Sequence[Object], installed: Sequence[Object], wanted: Sequence[Object]
) -> list[Rule]:
    """What the `installed` policy rules grant and the `wanted` ones do not, as far as pruning a journal's kinds needs.

    Tenants can edit the journal's annotation, so an entry can keep a permission and never gain one.
    """
    groups = {group for rule in installed for group in rule.get("apiGroups", ())}
    rules = []
    for name in sorted({name for owner in owners for name in _journalled(owner)}):
        # Discovery of a group that we never had may fail, and that must not be a tenant's way to stop an upgrade.
        if not groups & {name.group, "*"}:
            continue
        served = await client.discovery.find(name)
        plural = served.plural if served else guess_plural(name.kind)
        verbs = [
            verb
            for verb in _PRUNING
            if allows(installed, name.group, plural, verb) and not allows(wanted, name.group, plural, verb)
        ]
        if verbs:
            rules.append(Rule(name.group, plural, verbs))
    return rules


def _journalled(owner: Object) -> set[KindName]:
    names = set()
    for _, entry in (each for journal in readable_copies(owner) for each in journal.entries):
        # An outside adapter's entries are not Kubernetes kinds.
        with suppress(ValueError):
            names.add(KindName.parse(re.split("[#@]", entry)[0])._replace(version=""))
    return names
