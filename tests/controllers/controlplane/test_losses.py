"""What an edit to a Blueprint takes away, with no cluster."""

import base64
import copy
from dataclasses import replace

import pytest

from adapters.kubernetes.objects.marks import is_kept
from controllers.controlplane import secret_values
from controllers.controlplane.api import BlueprintSpec, ControlPlane
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.losses import describe, losses
from controllers.controlplane.outlines import Outliner, may_want
from reconciler import KindName, Resource
from tests.controllers.controlplane.planes import archive, charted, part
from tests.fixtures.widgets import (
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    KEEP,
    STATEFUL_SET,
    claim,
    config_map,
    manifest,
    secret,
    stateful_set,
    workload,
)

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
        self.inventory = [
            replace(r, component=secret_values.COMPONENT) if r.name == "w-generated" else r for r in self.inventory
        ]

    def conceal(self, text):
        pass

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


DELETE = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
SCALED = "would delete the claims of the replicas beyond 1 of StatefulSet t/db"
PASSWORD = "${{ generated('password', 24) }}"
EMPTY = {"emptyDir": {}}


def edited(before, after, **options):
    return lost(spec(before), spec(after), [before], **options)


def mounts(**paths):
    return {"volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()]}


def on_claim(name):
    return {"persistentVolumeClaim": {"claimName": name}}


def app(source, kind=DEPLOYMENT, name="app", container=None, **volumes):
    pod = {"volumes": [{"name": key, **each} for key, each in {"v": source, **volumes}.items()]}
    found = workload(name, kind, container=mounts(v="/data") | (container or {}), pod=pod)
    if kind == "v1/Pod":
        return found | {"spec": found["spec"]["template"]["spec"]}
    return found | {"spec": {"jobTemplate": {"spec": found["spec"]}}} if kind.endswith("CronJob") else found


def db(**options):
    return stateful_set("db", **{"container": mounts(data="/data"), "replicas": 1, **options})


def stored(name, **texts):
    return manifest("v1/Secret", name, data={k: base64.b64encode(v.encode()).decode() for k, v in texts.items()})


def test_scaling_down_counts_if_it_deletes_claims():
    three, computed = db(replicas=3, **DELETE), db(replicas="${{ values.n }}", **DELETE)
    by_default = [spec(computed, defaults={"n": n}) for n in (3, 1)]
    assert lost(*by_default, [three]) == SCALED
    assert lost(*by_default, [three], values={"n": 2}) == ""
    assert edited(db(replicas=3), db(**DELETE)) == SCALED
    assert lost(spec(db(replicas=None, **DELETE)), spec(db(**DELETE)), [three]) == SCALED
    assert lost(spec(db(replicas=3)), spec(db()), [three]) == SCALED
    assert lost(None, spec(db(**DELETE)), [three]) == SCALED
    assert edited(three, computed).startswith("might delete the claims")
    assert edited(three, db(replicas=None, **DELETE)) == edited(three, db()) == ""


def test_a_policy_that_deletes_claims_is_not_added_while_there_are_spare_ones():
    def added(*names):
        return edited(db(), db(**DELETE), claims_in=lambda namespace: [*map(claim, names)])

    assert added("data-db-0", "data-db-2") == SCALED
    assert added("data-db-0", "data-other-2") == ""


@pytest.mark.parametrize("kind", [DEPLOYMENT, STATEFUL_SET, DAEMON_SET, JOB, "batch/v1/CronJob", "v1/Pod"])
def test_pods_of_any_kind_stay_on_their_claim(kind):
    for source in (EMPTY, on_claim("other")):
        assert edited(app(on_claim("data"), kind), app(source, kind)) == (
            f"would move the Pods of {kind.rpartition('/')[2]} t/app off the claim data"
        )


@pytest.mark.parametrize(
    "after",
    [
        db(container={}),
        db(container=mounts(tmp="/data"), pod={"volumes": [{"name": "tmp", **EMPTY}]}),
        db(container=mounts(tmp="/data", data="/old"), pod={"volumes": [{"name": "tmp", **EMPTY}]}),
        db(container={}, pod={"initContainers": [{"name": "init", **mounts(data="/data")}]}),
        db(container={"volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "new"}]}),
        db(ordinals={"start": 1}),
    ],
)
def test_each_way_to_move_a_stateful_set_off_its_claims_counts(after):
    assert edited(db(), after).startswith("would move the Pods of StatefulSet t/db off ")


def test_a_computed_volume_and_a_replaced_workload_count():
    live, computed = app(on_claim("data")), app(EMPTY)
    computed["spec"]["template"]["spec"]["volumes"] = ["${{ values.volumes[0] }}"]
    before, after = (spec(computed, defaults={"volumes": [{"name": "v", **e}]}) for e in (on_claim("data"), EMPTY))
    moved = "move the Pods of Deployment t/app off the claim data"
    assert lost(before, after, [live]) == lost(None, after, [live]) == f"would {moved}"
    assert edited(live, computed).startswith(f"might {moved} (spec.components[0]")
    assert lost(spec(computed), after, [live]) == f"would {moved}"
    assert edited(live, app(EMPTY, name="renamed")) == f"would {moved}"
    assert edited(live, app(on_claim("data"), name="renamed")) == edited(live, config_map("other")) == ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (db(**DELETE), db(replicas=3, container=mounts(data="/data") | {"image": "new"}, **DELETE)),
        (db(replicas=3), db(replicas=0)),
        (db(), db(container=mounts(data="/moved") | {"name": "renamed"})),
        (db(ordinals={"start": 1}), db(replicas=2)),
        (workload("db", STATEFUL_SET, replicas=3, **DELETE), workload("db", STATEFUL_SET, replicas=1, **DELETE)),
        (db(replicas="${{ values.absent }}", **DELETE), db(replicas="${{ values.absent }}", paused=True, **DELETE)),
        (db(), db(container={"volumeMounts": [*mounts(data="/data")["volumeMounts"], "${{ values.absent }}"]})),
        (app(EMPTY), app(on_claim("data"))),
        (app(on_claim("data")), app(on_claim("data"), new=on_claim("${{ values.absent }}"))),
        (app(on_claim("${{ values.absent }}")), app(on_claim("${{ values.absent }}"), new=EMPTY)),
    ],
)
def test_an_edit_that_leaves_pods_their_claims_does_not_count(before, after):
    assert edited(before, after) == ""


def with_login(after, before=None):
    existing = [stored("login", password="hunter2", user="me"), stored("w-generated", password="hunter2")]
    return lost(before and spec(before), spec(after), existing)


@pytest.mark.parametrize(
    "before",
    [
        secret("login", password=PASSWORD, user="me"),
        LOGIN | {"stringData": "${{ {'password': generated('password', 24), 'user': 'me'} }}"},
        secret("login", password="${{ generated(values.absent, 24) }}"),
        None,
    ],
)
def test_a_key_keeps_its_generated_value(before):
    loss = "take the generated value from the key password of Secret t/login"
    for fields in ({"password": "${{ generated('pasword', 24) }}"}, {"password": "text"}, {"renamed": PASSWORD}):
        assert with_login(secret("login", **fields), before) == f"would {loss}"
    assert with_login(secret("login", password="${{ generated('pasword' }}"), before).startswith(f"might {loss}")
    for harmless in (
        secret("login", password="${{ generated('password', 32) }}"),
        secret("login", password=PASSWORD, new="${{ generated('new', 8) }}", url="${{ values.absent }}"),
        secret("login", password="${{ values.absent }}:" + PASSWORD),
        secret("login", **{"${{ 'password' }}": PASSWORD}),
    ):
        assert with_login(harmless, before) == ""


@pytest.mark.parametrize(
    ("component", "expected"),
    [
        (part("a", config_map("page")), False),
        (part("a", config_map("page"), LOGIN, when="false"), True),
        (part("a", {"manifest": {"metadata": {"name": "no-kind"}}}), True),
        (charted(archive(), {}), True),
    ],
)
def test_a_revision_is_outlined_only_if_it_may_want_a_kind_that_matters(component, expected):
    blueprint = CompiledBlueprint(BlueprintSpec.model_validate({"components": [component]}))
    assert may_want(blueprint, lambda kind: kind.holds_data) is expected
