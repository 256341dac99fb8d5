"""The prune guard on a cluster. What counts as a loss is in test_losses.py."""

from controllers.controlplane.api import CONTROL_PLANE, REVISION
from controllers.main import operator
from tests.cli.invoking import Commands, steps
from tests.controllers.controlplane.planes import (
    BLUEPRINT,
    NAME,
    as_backed_up,
    blueprint,
    order,
    page,
    part,
    publish,
    rollout,
    running,
    texts,
)
from tests.fixtures.widgets import (
    CLAIM,
    CONFIG_MAP,
    SECRET,
    STATEFUL_SET,
    claim,
    manifest,
    secret,
    stateful_set,
    workload,
)
from tests.tenants import CONTROL_PLANE_EDITOR, tenant
from tests.world import condition, eventually


async def remove_blueprint(planes):
    await planes.client.delete(BLUEPRINT, planes.namespace)
    for each in await revisions(planes):
        await planes.client.delete(REVISION, each["metadata"]["name"])


async def revisions(planes):
    return [each for each in await planes.client.list(REVISION) if each["spec"]["blueprint"] == planes.namespace]


async def test_by_default_a_revision_that_takes_data_waits_while_the_tenant_is_served_on_the_old_one(planes, tmp_path):
    def stack(text, volume="data", when="values.?cache.orValue(true)"):
        shown = page(text + "${{ values.?suffix.orValue('') }}")
        return shown, part("db", claim(volume), secret("login")), part("cache", secret("cache"), when=when)

    commands = Commands(operator, planes, tmp_path, "--field-manager=test", kubeconfig=planes.cluster.kubeconfig)
    await publish(planes, *stack("1"))
    await order(planes)
    async with running(planes), tenant(planes.cluster, planes.namespace, CONTROL_PLANE_EDITOR) as client:
        found, before = await blueprint(planes, lastGoodRevision=1), await planes.uids(SECRET)
        edit = stack("2", "renamed", "values.?cahce.orValue(false)")
        planned = steps(await commands.plan(as_backed_up(found) | {"spec": {"components": edit}}), 1)
        assert {planned[each]["when"] for each in ("delete Secret cache", "update ConfigMap w")} == {"waiting"}
        assert "rollout approve" in planned["delete Secret cache"]["heldBy"]

        await publish(planes, *edit)
        held = await planes.reports("WaitingForApproval", f"would delete Secret {planes.namespace}/cache, and would re")
        assert held["status"]["revision"] == 1
        assert (await planes.uids(SECRET), [*await planes.uids(CLAIM)]) == (before, ["data"])
        await planes.delete(CONFIG_MAP, "w")
        await planes.exists(CONFIG_MAP, "w", lambda each: each["data"]["text"] == "1")
        await client.patch(CONTROL_PLANE, "w", planes.namespace, {"spec": {"values": {"cache": False, "suffix": "!"}}})
        await planes.reports("WaitingForApproval", "revision 2 would release PersistentVolumeClaim")
        assert (await texts(planes), [*await planes.uids(SECRET)]) == ({"w": "1!"}, ["login"])
        assert "would release PersistentVolumeClaim" in (await rollout(planes, "status", "--no-watch")).out

        await publish(planes, *stack("3", "renamed"))
        await planes.reports("WaitingForApproval", "revision 3 would release")
        approval = {"reconciler.dev/approved-revision": "2"}
        await planes.client.patch(BLUEPRINT, planes.namespace, "", {"metadata": {"annotations": approval}})
        await planes.settle()
        assert await texts(planes) == {"w": "1!"}
        assert (await rollout(planes, "approve")).code == 0
        await blueprint(planes, lastGoodRevision=3)
        assert (await texts(planes), [*await planes.uids(CLAIM)]) == ({"w": "3!"}, ["data", "renamed"])
        assert not condition(await planes.owner(), "WaitingForApproval")

        await publish(planes, page("4"), part("db", claim("renamed"), secret("login"), when="values.absent"))
        await planes.reports("ReconciliationError", "revision 4 is not applied, since it might delete Secret")
        await publish(planes, page("5"), prunePolicy="Automatic")
        await planes.gone(SECRET, "login")


async def test_going_back_to_the_last_good_revision_needs_no_approval_but_going_forward_to_it_does(planes):
    await publish(planes, page("1"), part("old", secret(f"{NAME}-old")))
    for name in ("w", "paused"):
        await order(planes, name)
    async with running(planes):
        await blueprint(planes, lastGoodRevision=1, updatedControlPlanes=2)
        await planes.edit("paused", pausedUntil="true")
        await planes.reports("Paused", name="paused", type="Paused")
        await publish(planes, page("2"))
        await rollout(planes, "approve")
        await blueprint(planes, lastGoodRevision=2)
        for text in ("bad", "${{ 'bad' }}"):
            await publish(planes, page(text), part("new", secret(f"{NAME}-new")))
            await planes.exists(SECRET, "w-new")
            await blueprint(planes)
        await planes.exists(CONTROL_PLANE, "w", lambda each: each["status"]["revision"] == 4)
        assert "revision 2" in (await rollout(planes, "undo")).out
        await planes.gone(SECRET, "w-new")
        await planes.ready()
        await planes.edit("paused", pausedUntil=None)
        await planes.reports("WaitingForApproval", "/paused-old", "paused")


async def test_a_recreated_blueprint_takes_no_data_and_brings_no_approval_along(planes):
    await publish(planes, page("1"), part("db", secret("login")))
    await order(planes)
    async with running(planes):
        found = await blueprint(planes, updatedControlPlanes=1)
        await remove_blueprint(planes)
        metadata = {"name": planes.namespace, "annotations": {"reconciler.dev/approved-revision": "1"}}
        await planes.client.create(as_backed_up(found) | {"metadata": metadata, "spec": {"components": [page("2")]}})
        await planes.reports("WaitingForApproval", "revision 2 would delete Secret")
        assert (await texts(planes), [*await planes.uids(SECRET)]) == ({"w": "1"}, ["login"])
        assert (await rollout(planes, "approve")).code == 0
        await planes.gone(SECRET, "login")


async def back_up_and_lose_everything(planes):
    backup = [await planes.client.get(BLUEPRINT, planes.namespace)]
    for each in await planes.client.list(CONTROL_PLANE, planes.namespace):
        backup.append(each)
        await planes.patch(CONTROL_PLANE, each["metadata"]["name"], {"metadata": {"finalizers": None}})
        await planes.remove(each["metadata"]["name"])
    await remove_blueprint(planes)
    for kind in (CONFIG_MAP, SECRET):
        for each in await planes.client.list(kind, planes.namespace, selector="reconciler.dev/component"):
            await planes.delete(kind, each["metadata"]["name"])
    return [*map(as_backed_up, backup)]


async def test_a_restore_of_the_owners_alone_keeps_a_halted_rollout_halted_and_undo_works(planes):
    await publish(planes, page("good"), rollout={})
    for name in "abc":
        await order(planes, name)
    async with running(planes):
        await blueprint(planes, lastGoodRevision=1, updatedControlPlanes=3)
        await publish(planes, page("bad"), rollout={})
        await blueprint(planes, revision=2, readyControlPlanes=2)
    restored, broken, *healthy = await back_up_and_lose_everything(planes)

    async with running(planes):
        for each in (healthy[0], restored, healthy[1]):
            await planes.client.create(each)
        found = await blueprint(planes, readyControlPlanes=2, lastGoodRevision=1)
        assert "2 of its 3 ControlPlanes are back" in condition(found, "RolloutComplete")["message"]
        await planes.client.create(broken)
        await planes.exists(CONFIG_MAP, "a")
        await blueprint(planes, controlPlanes=3, movingControlPlanes=1, lastGoodRevision=1)
        await planes.settle("b")
        assert await texts(planes) == {"a": "bad", "b": "good", "c": "good"}
        assert (await rollout(planes, "undo")).code == 0
        await blueprint(planes, lastGoodRevision=3, updatedControlPlanes=3)
        assert set((await texts(planes)).values()) == {"good"}


async def test_after_a_restore_a_revision_still_waits_although_the_data_is_not_back_yet(planes):
    await publish(planes, page("1"), part("db", secret("login")))
    await order(planes)
    async with running(planes):
        await blueprint(planes, lastGoodRevision=1)
        await publish(planes, page("2"))
        await planes.reports("WaitingForApproval")
    for each in await back_up_and_lose_everything(planes):
        await planes.client.create(each)
    async with running(planes):
        await planes.exists(SECRET, "login")
        await planes.reports("WaitingForApproval", "revision 2 would delete Secret")
        assert await texts(planes) == {"w": "1"}


async def test_a_revision_is_not_the_last_good_one_until_a_pod_has_run_it(planes):
    def database(image):
        strategy = {"type": "OnDelete"}
        return part("db", workload("db", STATEFUL_SET, container={"image": image}, updateStrategy=strategy))

    async def is_not_good_yet():
        found = await blueprint(planes, revision=2, updatedControlPlanes=1)
        assert found["status"]["lastGoodRevision"] == 1
        return condition(found, "RolloutComplete")["reason"] == "OldPodsOnly"

    await publish(planes, database("example.com/db:1"), rollout={})
    await order(planes)
    async with running(planes):
        await blueprint(planes, lastGoodRevision=1)
        await publish(planes, database("example.com/db:2"), rollout={})
        await eventually(is_not_good_yet)
        assert "no Pod of db has run it yet" in (await rollout(planes, "status")).out
        await planes.delete("v1/Pod", "db-0")
        await blueprint(planes, lastGoodRevision=2)


async def test_an_edit_inside_an_object_waits_if_it_takes_a_claim_or_a_password(planes):
    def stack(source, name="password", **fields):
        mount = {"volumeMounts": [{"name": "v", "mountPath": "/data"}]}
        app = workload("app", replicas=0, container=mount, pod={"volumes": [{"name": "v", **source}]})
        login = secret("login", password=f"${{{{ generated('{name}', 24) }}}}")
        return part("db", login, app, stateful_set("db", replicas=0, **fields))

    on_claim = {"persistentVolumeClaim": {"claimName": "data"}}
    await planes.client.create(manifest(CLAIM, "data-db-1", namespace=planes.namespace, spec=claim("")["spec"]))
    await publish(planes, stack(on_claim))
    await order(planes)
    async with running(planes):
        await blueprint(planes, lastGoodRevision=1)
        policy = {"whenScaled": "Delete"}
        await publish(planes, stack({"emptyDir": {}}, "pasword", persistentVolumeClaimRetentionPolicy=policy))
        held = await planes.reports("WaitingForApproval", "revision 2 would delete the claims of the replicas beyond 0")
        message = condition(held, "WaitingForApproval")["message"]
        assert "off the claim data" in message
        assert "the key password of Secret" in message
        await publish(planes, stack(on_claim, minReadySeconds=1))
        await blueprint(planes, lastGoodRevision=3)
