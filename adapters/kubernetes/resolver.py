"""From one component's render to what the planner needs: final bodies, and how each differs from the live object."""

from collections.abc import Collection
from typing import Any

from adapters.kubernetes import takeover
from adapters.kubernetes.charts.chart import charts_among
from adapters.kubernetes.charts.releaser import Releaser
from adapters.kubernetes.hints import Hints, Unlisted, last_applies, readers_of, resolved_by_component
from adapters.kubernetes.objects import claims, config_hash, marks
from adapters.kubernetes.objects.manifest import Confined, as_json, kind_name, locate, normalize, stamp, with_live_state
from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.objects.nulls import is_custom, without_unset
from adapters.kubernetes.planning import adoption, drift, generate_once, placeholders, readiness, recreation, run_once
from adapters.kubernetes.planning.refusals import is_about_immutability
from adapters.kubernetes.planning.resolved import Resolved
from adapters.kubernetes.planning.state import Desired, DesiredObject, Difference, Live, Takeover, as_resource
from adapters.kubernetes.schemas import Schemas
from reconciler import ApiError, Kind, KindName, Note, Object, Scope, TerminalError

_LISTED = "listed"


class Resolver:
    def __init__(self, scope: Scope, component: str, live: Live, granted: Collection[str], schemas: Schemas) -> None:
        """`granted` has the unversioned kinds that the operator's role covers."""
        self._scope = scope
        self._client = scope.reader.client
        self._component = component
        self._live = live
        self._granted = granted
        self._schemas = schemas
        self._takeovers: list[Takeover] = []

    async def resolve(self, rendered: Any) -> Desired:
        earlier, text = resolved_by_component(self._scope), as_json(rendered)
        last = earlier.get(self._component)
        desired = last.after(last_applies(self._scope), self._live) if last and text and last.text == text else None
        desired = desired or await self._resolve(rendered)
        earlier[self._component] = Resolved(text, desired, [self._live.ours.get(o.identity) for o in desired.objects])
        return desired

    async def _resolve(self, rendered: Any) -> Desired:
        located, unserved, confined = [], [], rendered if isinstance(rendered, Confined) else None
        charts, others = charts_among(rendered)
        releases = [
            await Releaser(self._scope, self._component, self._live, each, confined).resolve() for each in charts
        ]
        self._takeovers = [each.takeover for each, _ in releases if each.takeover]
        for manifest in (*normalize(others), *(each for _, objects in releases for each in normalize(objects))):
            self._scope.redactor.notice(manifest)
            if kind := await self._scope.reader.kind(name := kind_name(manifest)):
                if is_custom(manifest) and manifest != without_unset(manifest):
                    manifest = without_unset(manifest, (await self._schemas.of(self._client, kind)).root)
                located.append((locate(manifest, kind, self._live.owner, confined), kind, manifest))
            else:
                unserved.append((name, manifest["metadata"]["name"]))
        siblings = {identity for identity, _, _ in located}
        objects = [await self._want(*each, siblings) for each in located]
        return Desired(objects, unserved, [each for each, _ in releases])

    async def _want(
        self, identity: Identity, kind: Kind, body: Object, siblings: Collection[Identity]
    ) -> DesiredObject:
        owner, found = self._live.owner, self._live.ours.get(identity)
        live = found.data if found else None
        if identity in self._live.foreign or (live and not owner.is_listed(live)):
            Hints.of(self._scope).unlisted[identity] = Unlisted(kind, self._component)
        existing, manager = live or self._live.foreign.get(identity), self._client.field_manager
        if existing is None and self._scope.notes and generate_once.ANNOTATION in marks.annotations(body):
            # One that was restored by hand has none of our labels, and must wake the owner when it comes.
            restored = await self._scope.reader.get(kind, kind.key(identity.namespace, identity.name))
        else:
            restored = None
        generated = generate_once.keep_values(body, existing or restored, owner, self._scope.notes)
        uses = config_hash.uses(body, identity)
        sources = {use: None if use.reloaded else await self._config(use.source, siblings) for use in uses}
        for use in uses:
            readers_of(self._scope, use.source).add(self._component)
        config_hash.add_hash(body, sources, live or self._offered(identity))
        ran = run_once.note_for(body, owner)
        stamp(body, identity, self._component, owner)
        body = with_live_state(body, identity, owner, existing, manager, outlasts=self._scope.outlasts(self._component))
        body, filled = placeholders.give_way(body, existing, manager)
        is_stateful = identity.kind == claims.STATEFUL_SET
        sizes = {name: claims.requested(each) for name, each in claims.templates(body).items()} if is_stateful else {}
        if sizes and existing and not marks.is_terminating(existing):
            body = claims.with_live_sizes(body, existing, may_recreate=recreation.is_allowed(body, existing))

        is_leaving = live is None or marks.is_terminating(live)
        is_inherited = bool(ran and live and owner.goes_with_predecessor(live))
        is_current = live is not None and marks.short_digest(live) == marks.short_digest(body) and not is_inherited
        for_spec = run_once.note_for_spec(identity, self._scope.once) if ran and self._scope.once else None
        has_run_for_spec = bool(for_spec) and str(for_spec) in self._scope.notes
        has_run = bool(ran) and (
            str(ran) in self._scope.notes
            or (has_run_for_spec and is_leaving)
            or any(identity in each.finished for each in self._takeovers)
            or bool(live and is_current and run_once.has_succeeded(live))
        )
        if ran and not has_run:
            body = run_once.without_ttl(body)
        if has_run and is_leaving:
            difference = Difference.EXPIRED
        elif live is None:
            difference = Difference.VANISHED if self._has_vanished(identity, body) else Difference.ABSENT
        elif is_inherited and not has_run:
            difference = Difference.INHERITED
        elif has_run and is_current and run_once.has_ttl(body) and not run_once.has_ttl(live):
            difference = Difference.EXPIRING
        else:
            difference = await self._compare(identity, body, live)

        if generated and difference is Difference.IMMUTABLE:
            raise TerminalError(
                f"Secret {identity.name} could change only by being recreated, which could lose its generated keys"
            )
        note: Note | None = ran if has_run else None
        if not ran and (difference is Difference.IMMUTABLE or (is_leaving and self._scope.notes)):
            note = replicas = recreation.replicas_note(body, None if is_leaving else live, self._scope.notes)
            body = recreation.with_replicas(body, replicas)
        silent = live is not None and is_custom(live) and readiness.is_silent(live)
        awaits_report = silent and (await self._schemas.of(self._client, kind)).reports_readiness
        resource = as_resource(body, identity, self._component, owner)
        notes = [note] if note else generated
        if for_spec and (has_run_for_spec or (has_run and str(ran) not in self._scope.notes)):
            notes = [*notes, for_spec]
        return DesiredObject(identity, resource, difference, notes, awaits_report, filled, sizes)

    def _offered(self, identity: Identity) -> Object | None:
        foreign = self._live.foreign.get(identity)
        return foreign if foreign and adoption.is_offered(foreign) else None

    async def _config(self, source: Identity, siblings: Collection[Identity]) -> Object | None:
        if found := self._live.ours.get(source):
            data: Object = found.data
            return data
        if untaken := next((each.untaken[source] for each in self._takeovers if source in each.untaken), None):
            return untaken
        if source in siblings or source.kind not in self._granted:
            return self._live.foreign.get(source)
        kind = await self._client.kind(str(KindName("", "v1", source.kind)))
        return await self._scope.reader.get(kind, kind.key(source.namespace, source.name))

    async def _compare(self, identity: Identity, body: Object, live: Object) -> Difference:
        manager, digest = self._client.field_manager, marks.annotations(body)[marks.DIGEST]
        same_manifest = marks.annotations(live).get(marks.DIGEST) == digest
        if same_manifest and last_applies(self._scope).get(identity) == (body, live):
            return Difference.NONE
        if marks.is_terminating(live) or (same_manifest and drift.certainly_current(body, live, manager)):
            return Difference.NONE
        if same_manifest and marks.OWNER in marks.labels(live) and self._live.owner.is_in_another_shard(live):
            return Difference.MOVED
        differs = Difference.DRIFTED if same_manifest else Difference.CHANGED
        may_recreate = recreation.is_allowed(body, live)
        if not same_manifest and not may_recreate and not marks.was_stripped(live, marks.DIGEST):
            return differs
        state = (digest, drift.fingerprint(live, manager))
        if Hints.of(self._scope).settled.get(identity) == state:
            return Difference.NONE
        try:
            result = await self._client.apply(body, dry_run=True)
        except ApiError as error:
            if may_recreate and is_about_immutability(error) and await self._can_recreate(body, live):
                return Difference.IMMUTABLE
            if not error.refused and same_manifest and not takeover.may_be_about_versions(error, body, live):
                raise
            # The real apply will meet the same refusal, and report it.
            return differs
        if may_recreate and not same_manifest and recreation.has_no_effect(body, live, result):
            return Difference.IMMUTABLE if await self._can_recreate(body, live) else differs
        if drift.fingerprint(result, manager) != state[1]:
            return differs
        Hints.of(self._scope).settled[identity] = state
        return Difference.NONE

    async def _can_recreate(self, body: Object, live: Object) -> bool:
        return not await takeover.recreate_obstacle(self._client, body, live)

    def _has_vanished(self, identity: Identity, body: Object) -> bool:
        if _LISTED not in self._scope.scratch:
            self._scope.scratch[_LISTED] = {
                (each.kind, each.namespace, each.name) for each in self._scope.last_resources
            }
        was_listed = (body["kind"], identity.namespace, identity.name) in self._scope.scratch[_LISTED]
        return was_listed and identity not in Hints.of(self._scope).recreating
