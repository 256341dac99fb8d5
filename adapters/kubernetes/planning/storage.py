"""The steps for claims that a StatefulSet makes, and sizes that have not taken effect. Pure."""

from collections.abc import Iterator, Mapping

from adapters.kubernetes.objects import claims, marks
from adapters.kubernetes.objects.claims import CLAIM, ClaimSet
from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.objects.pod_specs import at
from adapters.kubernetes.planning.state import Amendment, DesiredObject, Live, beside
from reconciler import Note, Object, Step

RESIZE, REUSE = "resize", "reuse"


def steps_for(wanted: DesiredObject, live: Live, stage: int) -> Iterator[Step]:
    """For a StatefulSet that exists. Kubernetes never passes a template's new size on to the claims."""
    for size, claim in _claims_in_use(wanted, live):
        if marks.KEPT in marks.labels(claim):
            unmarked = {"labels": {marks.KEPT: None}, "annotations": {marks.OWNED_BY: None}}
            target = beside(wanted.resource, claim, Amendment(claim, {"metadata": unmarked}))
            yield Step(REUSE, target, "its StatefulSet is back", repairs=True, isolated=True, stage=stage)
        elif claims.is_less(claims.requested(claim), size) and claims.capacity(claim):
            target = beside(wanted.resource, claim, Amendment(claim, claims.resized(size)))
            reason = f"its template now asks for {size}"
            yield Step(RESIZE, target, reason, isolated=True, irreversible=True, stage=stage, event="Resized")


def unfinished(wanted: DesiredObject, live: Live) -> Iterator[str]:
    """For a claim or a StatefulSet that exists."""
    found = live.ours[wanted.identity].data
    sizes = [(claims.requested(wanted.resource.data), found)] if wanted.identity.kind == CLAIM else []
    for size, claim in (*sizes, *_claims_in_use(wanted, live)):
        if claims.is_less(has := claims.capacity(claim) or claims.requested(claim), size):
            what = f"{CLAIM} {claim['metadata']['namespace']}/{claim['metadata']['name']}"
            yield f"{what} has {has}, and is yet to be resized to {size}"
    for name, size in wanted.claim_sizes.items():
        held = claims.requested(claims.templates(found).get(name, {}))
        if claims.is_less(size, held):
            yield f"{wanted.resource}: the claim template {name} cannot shrink to {size}; ask for {held} again"
        elif claims.is_less(held, size) and wanted.identity.namespace not in live.neighbours.claims:
            yield f"{wanted.resource}: its claims cannot be resized to {size}; let the operator list and patch claims"


def notes(wanted: Mapping[Identity, Object], live: Live) -> set[Note]:
    """A note stays until its StatefulSet has gone, and the claims that it left have been labelled."""
    sets = {each for obj in (*wanted.values(), *live.objects) for each in ClaimSet.of(obj)}
    left = [each.data for each in live.neighbours.abandoned]
    for each in ClaimSet.noted(live.notes, live.owner):
        if each.namespace not in live.neighbours.claims or each.among(left):
            sets.add(each)
    return {each.note(live.owner) for each in sets}


def _claims_in_use(wanted: DesiredObject, live: Live) -> Iterator[tuple[str, Object]]:
    """Each with the size that it should have. One that has no Pod is left as it is until it has."""
    found = live.ours[wanted.identity].data
    for each in ClaimSet.of(found):
        first = at(found, "spec", "ordinals").get("start", 0)
        for ordinal, claim in each.among(live.neighbours.claims.get(each.namespace, ())).items():
            has_pod = 0 <= ordinal - first < found["spec"].get("replicas", 1)
            if not marks.is_terminating(claim):
                yield wanted.claim_sizes.get(each.template, "") if has_pod else "", claim
