"""What an edit to a Blueprint takes away, with no cluster."""

import copy

import pytest

from adapters.kubernetes.objects.marks import is_kept
from controllers.controlplane.api import BlueprintSpec, ControlPlane
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.losses import describe, losses
from controllers.controlplane.outlines import Outliner
from reconciler import KindName, Resource
from tests.controllers.controlplane.planes import part
from tests.fixtures.widgets import KEEP, STATEFUL_SET, claim, config_map, manifest, secret, workload

RECREATE = {"reconciler.dev/recreate": "true"}
LOGIN = secret("login")


class Existing:
    """A context in which these objects are the ControlPlane's."""

    preview = False

    def __init__(self, objects):
        self.inventory = [
            Resource(
                "a",
                o["kind"],
                o["metadata"]["name"],
                namespace="t",
                holds_data=KindName.of(o).holds_data,
                kept=is_kept(o),
                data=o,
            )
            for o in objects
        ]

    def resource(self, kind, name, namespace):
        return next((copy.deepcopy(r.data) for r in self.inventory if kind.endswith(r.kind) and r.name == name), None)


def spec(*resources, defaults=None, **options):
    return {"components": [part("a", *resources, **options)], "defaults": defaults or {}}


def lost(before, after, existing=(LOGIN,), values=None, **options):
    def outliner(specs):
        *included, own = map(BlueprintSpec.model_validate, specs if isinstance(specs, list) else [specs])
        return Outliner(CompiledBlueprint(own, {f"part{i}": each for i, each in enumerate(included)}), plane)

    def outlines(each):
        return [*each.outlines(lambda kind: True, context)]

    fields = {"metadata": {"name": "w", "namespace": "t"}, "spec": {"blueprint": "b", "values": values or {}}}
    plane = ControlPlane.model_validate({"apiVersion": "reconciler.dev/v1alpha1", "kind": "ControlPlane", **fields})
    context, new = Existing(existing), outliner(after)
    new.former = old = before and outliner(before)
    return describe(losses(context.inventory, old and outlines(old), outlines(new), "t", **options))


def each_of(source):
    return {"forEach": source, "manifest": secret("${{ item }}")}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (spec(LOGIN), {}),
        (spec(LOGIN), spec(secret("renamed"))),
        (spec(LOGIN), spec(manifest("v1/Secret", "login", namespace="elsewhere"))),
        (spec(LOGIN), spec(LOGIN, when="values.?enabeld.orValue(false)")),
        (spec(LOGIN), spec({"when": "has(values.enabeld)", "manifest": LOGIN})),
        (spec(each_of("['login']")), spec(each_of("values.?nmaes"))),
        (spec(each_of("values.?a"), defaults={"a": ["login"]}), spec(each_of("values.?a"), defaults={"b": ["login"]})),
        ([spec(LOGIN), {}], [spec(LOGIN, when="false"), {}]),
        (spec(LOGIN), spec(secret("renamed", key="${{ values.absent }}"), config_map("${{ values.absent }}"))),
        (spec(LOGIN, when="values.absent"), {}),
        (None, {}),
    ],
)
def test_each_way_to_drop_a_secret_counts(before, after):
    assert lost(before, after) == "would delete Secret t/login"


@pytest.mark.parametrize(
    "after",
    [
        spec(LOGIN, when="values.absent"),
        spec(LOGIN, when="1 +"),
        spec({"when": "1 +", "manifest": LOGIN}),
        spec({"when": "live.nothing.ready", "manifest": LOGIN}),
        spec(each_of("values.absent")),
        spec(secret("${{ values.absent }}")),
        spec(LOGIN | {"metadata": "${{ 1 }}"}),
        spec(LOGIN | {"kind": "${{ 'Secret' }}"}),
    ],
)
def test_what_cannot_be_worked_out_is_not_taken_to_be_harmless(after):
    assert lost(spec(LOGIN), after).startswith("might delete Secret t/login (spec.components[0]")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (spec(LOGIN), {"components": [part("renamed", secret("login", key="${{ secret('absent', 'key') }}"))]}),
        (spec(LOGIN), spec(secret("login", key="${{ 1 + }}"))),
        (spec(LOGIN), spec(LOGIN | {"metadata": "${{ {'name': 'login'} }}"})),
        (spec(LOGIN, when="values.on"), {}),
        (spec(LOGIN, when="values.absent"), spec(LOGIN, secret("new"), when="values.absent")),
        (spec(LOGIN, secret("never-created")), spec(LOGIN)),
    ],
)
def test_what_is_still_wanted_or_is_the_tenants_own_doing_does_not_count(before, after):
    assert lost(before, after, values={"on": False}) == ""


def test_with_a_rollout_every_deletion_counts_and_a_release_only_of_data():
    objects = [config_map("page"), config_map("kept", KEEP), claim("data"), config_map("cascade-witness-0")]
    assert lost(spec(*objects[:3]), {}, objects) == "would release PersistentVolumeClaim t/data"
    assert lost(None, {}, objects, every_deletion=True) == (
        "would delete ConfigMap t/page, and would release PersistentVolumeClaim t/data"
    )


def test_after_a_restore_what_has_not_come_back_yet_counts():
    assert lost(spec(LOGIN), {}, (), presume_existence=True) == "would delete Secret t/login"


def test_a_stateful_set_may_not_leave_its_claims_behind():
    def database(name, *templates):
        return workload(name, STATEFUL_SET, volumeClaimTemplates=[claim(each) for each in templates])

    live = database("db", "data")
    assert lost(spec(live), spec(database("db", "data", "logs")), [live]) == ""
    assert lost(spec(live), spec(database("main", "data")), [live]) == "would delete StatefulSet t/db"
    assert lost(spec(live), spec(database("db", "${{ 'dat' }}")), [live]) == (
        "would release the claims of the template data of StatefulSet t/db"
    )


def test_an_object_with_data_is_not_recreated_unasked():
    def bucket(region):
        return manifest("example.com/v1/Bucket", "b", RECREATE, spec={"region": region})

    assert lost(spec(bucket("eu")), spec(bucket("eu"), LOGIN), [bucket("eu")]) == ""
    assert "recreate, Bucket t/b" in lost(spec(bucket("eu")), spec(bucket("us")), [bucket("eu")])


def test_a_live_object_that_decides_is_read_as_the_revision_will_leave_it():
    def stack(**users):
        listed = part("users", {"id": "users", "manifest": config_map("users", **users)})
        return {"components": [listed, part("logins", each_of("live.users.data"), dependsOn=["users"])]}

    existing = [config_map("users", login="1", other="1"), LOGIN]
    assert lost(stack(login="1", other="1"), stack(login="2", other="1"), existing) == ""
    assert lost(stack(login="1", other="1"), stack(other="1"), existing) == "would delete Secret t/login"
