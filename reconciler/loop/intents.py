"""When an intent opens, is replayed, and closes.

Guarantees: a send is in the journal before it leaves. The intent stays there until its resources are seen, its only
send is refused, or an uncached lookup that began a settle window after its last send has not found them.
Assumptions: the service acts once per token, and a write becomes visible within the settle window.
Caveats: a crash between the journal and the send leaves an intent that was never sent. If the create is no longer
wanted, the owner waits out the window for nothing.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import msgspec

from reconciler.api.plan import Done, Intent, Observation, Outcome, Plan, Refused, Step
from reconciler.kube.patches import without_nulls


def matching(intents: Sequence[Intent], step: Step) -> Intent | None:
    """The open intent that this step would replay."""
    if step.intent is None:
        return None
    # Journals that have no `verbatim` copy of an intent have lost the nulls among its parameters.
    target = step.target
    key = (target.kind, target.name, without_nulls(_as_stored(step.intent)))
    here = (
        each
        for each in intents
        if each.namespace in (None, target.namespace) and each.journal_entry in (None, target.journal_entry)
    )
    return next((each for each in here if (each.kind, each.name, without_nulls(each.parameters)) == key), None)


def sending(previous: Intent | None, step: Step, now: datetime, owner_digest: str = "") -> Intent:
    """The intent to journal before this send. A new token starts with 12 digits of the owner's digest."""
    if previous:
        return replace(previous, sent=now)
    token = (owner_digest[:12] + secrets.token_hex(16))[:32]
    target, parameters = step.target, _as_stored(step.intent)
    return Intent(
        token, step.component, target.kind, target.name, parameters, now, None, target.namespace, target.journal_entry
    )


def answered(previous: Intent | None, sent: Intent, outcome: Outcome) -> Intent | None:
    """What remains of the intent after this send."""
    if isinstance(outcome, Refused):
        # It is as if this send had not been made. An earlier one may still land, and has its own window to run.
        return previous
    return replace(sent, result=_as_stored(outcome.result)) if isinstance(outcome, Done) else sent


def with_intent(intents: Sequence[Intent], token: str, intent: Intent | None) -> list[Intent]:
    return [each for each in intents if each.token != token] + ([intent] if intent else [])


def still_open(
    intents: Sequence[Intent], plan: Plan, observation: Observation, observed_at: datetime, settle_window: float
) -> list[Intent]:
    """Those that a lookup has not seen, less the expired ones if it could see everything."""
    return [
        each
        for each in intents
        if each.token not in plan.seen and (observation.unknown or seconds_left(each, observed_at, settle_window) > 0)
    ]


def seconds_left(intent: Intent, now: datetime, settle_window: float) -> float:
    return (intent.sent + timedelta(seconds=settle_window) - now).total_seconds()


def _as_stored(value: object) -> dict[str, object]:
    """Tuples come back from status as lists, and must still compare equal."""
    return msgspec.json.decode(msgspec.json.encode(value), type=dict[str, object])
