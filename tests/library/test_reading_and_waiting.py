"""Lists, waiting, readiness and status from children, values that are generated once, and several namespaces."""

import base64
import secrets

from kubernetes_asyncio.client import V1ConfigMap, V1ObjectMeta

from reconciler import Verdict, Waiting
from tests.fixtures.widgets import CONFIG_MAP, SECRET, SERVICE, WIDGET, bare, config_map, secret, service, workload
from tests.fixtures.widgets import HOLD as HELD
from tests.world import components, condition, eventually


def labelled(name):
    found = secret(name)
    return found | {"metadata": found["metadata"] | {"labels": {"team": "a"}}}


def one_for_each_secret():
    controller = bare()

    @controller.component()
    async def notes(widget, context):
        listed = await context.list(SECRET, selector="team")
        return [config_map(f"{widget.metadata.name}-{each['metadata']['name']}") for each in listed]

    return controller


async def test_children_follow_a_list_that_all_owners_share_one_watch_for(world):
    await world.apply(labelled("a"))
    async with world.operator(one_for_each_secret()):
        for name in "vw":
            await world.create(name)
            await world.exists(CONFIG_MAP, f"{name}-a")
        await world.apply(labelled("b"))
        await world.exists(CONFIG_MAP, "w-b")
        await world.apply(secret("a"))
        await world.gone(CONFIG_MAP, "w-a")
    assert sum(each.verb == "watch" and each.resource == "secrets" for each in world.proxy.requests) == 1


async def test_a_list_that_is_behind_prunes_nothing(world):
    controller = bare()

    @controller.component()
    async def note(widget, context):
        names = [each["metadata"]["name"] for each in await context.list(SECRET, selector="team")]
        return [config_map("note")] if widget.spec["needs"] in names else []

    await world.apply(labelled("a"))
    async with world.operator(controller):
        await world.create(needs="a")
        await world.ready()
        uid = await world.uid(CONFIG_MAP, "note")
        with world.proxy.stalled_watches(lambda each: each.resource == "secrets"):
            await world.apply(labelled("b"))
            await world.edit(needs="b")
            await world.ready()
    assert await world.uid(CONFIG_MAP, "note") == uid


async def test_waiting_is_no_error_keeps_its_objects_holds_dependents_and_lets_others_be_pruned(world):
    controller = bare()

    @controller.component()
    def first(widget):
        if widget.spec.get("wait"):
            raise Waiting("the licence has not come")
        return [config_map("first")]

    controller.component(name="second", depends_on=[first])(lambda w: [config_map("second", v=str(w.spec))])
    controller.component(name="other", when=lambda w: not w.spec.get("wait"))(lambda w: [config_map("other")])
    async with world.operator(controller):
        await world.create()
        await world.ready()
        await world.edit(wait=True)
        await world.gone(CONFIG_MAP, "other")
        await world.reports("Waiting", "first: the licence has not come")
        assert await world.metric("controller_runtime_reconcile_errors_total") == 0
    assert await world.get(CONFIG_MAP, "first")
    assert (await world.get(CONFIG_MAP, "second"))["data"] == {"v": "{}"}


async def test_status_and_readiness_come_from_children_and_a_missing_dependency_is_no_error(world):
    controller = bare()
    open_for_business = lambda widget, context: Verdict(  # noqa: E731
        "open" in context.resources[0]["metadata"]["annotations"], message="it is not open"
    )
    db = controller.component(name="db", ready=open_for_business)(lambda w: [service("db")])
    controller.component(name="slow", ready=lambda w: True)(lambda w: [workload("slow", pods=HELD)])

    @controller.component(depends_on=[db])
    def app(widget, context):
        address = context.observed(db)[0]["metadata"]["annotations"]["open"]
        return V1ConfigMap(api_version="v1", kind="ConfigMap", metadata=V1ObjectMeta(name="app"), data={"db": address})

    controller.status(lambda widget, context: {"page_url": context.observed(db)[0]["spec"]["clusterIP"]})
    async with world.operator(controller):
        await world.create()
        owner = await world.reports("WaitingForRolloutComplete", "db: it is not open")
        assert condition(components(owner)["app"], "RolloutComplete")["message"] == "waiting for db"
        assert owner["status"]["pageUrl"] == (await world.get(SERVICE, "db"))["spec"]["clusterIP"]
        await world.patch(SERVICE, "db", {"metadata": {"annotations": {"open": "here"}}})
        await world.ready()
        assert await world.metric("controller_runtime_reconcile_errors_total") == 0
    assert (await world.get(CONFIG_MAP, "app"))["data"] == {"db": "here"}


async def test_a_generated_value_is_kept_and_its_loss_is_told_until_it_is_restored_or_forgiven(world):
    controller, once = bare(), {"reconciler.dev/generate-once": "password"}
    controller.component(name="login")(lambda w: [secret("login", once, password=secrets.token_hex(), v=str(w.spec))])
    async with world.operator(controller):
        await world.create()
        await world.ready()
        first = (await world.get(SECRET, "login"))["data"]["password"]
        await world.edit(size=2)
        await world.ready()
        backup = await world.get(SECRET, "login")
        assert (backup["data"]["password"], base64.b64decode(backup["data"]["v"])) == (first, b"{'size': 2}")
    await world.delete(SECRET, "login")
    async with world.operator(controller):
        await world.reports("ReconciliationError", "Secret login: its generated password is lost")
        assert await world.get(SECRET, "login") is None
        del backup["metadata"]["resourceVersion"], backup["metadata"]["uid"], backup["metadata"]["managedFields"]
        await world.client.create(backup)
        await world.ready()
        await world.patch(SECRET, "login", {"data": {"password": None}})
        await world.reports("ReconciliationError", "is lost")
        await world.patch(WIDGET, "w", {"metadata": {"annotations": {"reconciler.dev/regenerate": "1"}}})
        await world.exists(SECRET, "login", lambda it: it["data"].get("password", first) != first)


async def test_several_namespaces_are_served_with_no_right_outside_them(world):
    served, ignored = f"{world.namespace}-a", f"{world.namespace}-b"
    for name in (served, ignored):
        await world.client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for name in (ignored, served, world.namespace):
        await world.client.create(labelled("a") | {"metadata": labelled("a")["metadata"] | {"namespace": name}})
        widget = {"apiVersion": WIDGET.rpartition("/")[0], "kind": "Widget", "spec": {}}
        await world.client.create(widget | {"metadata": {"name": "w", "namespace": name}})
    async with world.operator(one_for_each_secret(), namespace=f"{world.namespace},{served}"):
        await world.ready()
        await eventually(lambda: world.client.get(CONFIG_MAP, "w-a", served))
    outside = [each for each in world.proxy.requests if each.namespace not in (world.namespace, served)]
    # At its start it asks whether it may remove old webhook configurations, which anyone may ask.
    assert [each.resource for each in outside if each.resource] == ["selfsubjectaccessreviews"]
    assert {world.namespace, served} <= {each.namespace for each in world.proxy.requests}


async def test_a_list_that_changes_during_every_pass_does_not_starve_a_prune(world):
    controller = bare()

    @controller.component()
    async def note(widget, context):
        await context.list(SECRET, selector="team")
        await world.patch(SECRET, "a", {"metadata": {"annotations": {"at": secrets.token_hex()}}})
        return [config_map("note")] if widget.spec["on"] else []

    await world.apply(labelled("a"))
    async with world.operator(controller):
        await world.create(on=True)
        await world.exists(CONFIG_MAP, "note")
        await world.edit(on=False)
        await world.gone(CONFIG_MAP, "note")
