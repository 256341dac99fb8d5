"""A chart's life on a cluster: install, upgrade, rollback and delete, with hooks and generated values."""

import json
import os
import shlex

import msgspec
import pytest

from adapters.kubernetes.objects.release import Release
from tests.adapters.kubernetes.charts.charts import PASSWORD, WEB, charted, hook, plain, write_chart
from tests.fixtures.widgets import CLAIM, CONFIG_MAP, DEPLOYMENT, HOLD, JOB, SECRET, WIDGET, config_map
from tests.world import FastClock, eventually

RECORD = "reconciler.chart.w"
FAIL = {"reconciler.dev/simulate": "fail"}
DISK = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "{{ .Release.Name }}"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""


@pytest.fixture
def helm_runs(helm_on_path, tmp_path, monkeypatch):
    """A function that counts the runs of helm so far."""
    (folder := tmp_path / "bin").mkdir()
    (log := folder / "runs").touch()
    (folder / "helm").write_text(
        f'#!/bin/sh\necho >>{shlex.quote(str(log))}\nexec {shlex.quote(str(helm_on_path))} "$@"\n'
    )
    (folder / "helm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return lambda: log.stat().st_size


def history(world):
    """The creates and deletes of Jobs, and the applies of the Deployment, since the last call."""
    writes = [each for each in world.writes() if each.resource in ("jobs", "deployments")]
    new, world.seen = writes[getattr(world, "seen", 0) :], len(writes)
    names = (("-" if each.verb == "delete" else "") + each.name.partition("-")[0] for each in new)
    return " ".join(names)


async def image(world):
    return (await world.get(DEPLOYMENT, "web"))["spec"]["template"]["spec"]["containers"][0]["image"]


async def let_go(world, job):
    async def pods():
        return await world.client.list("v1/Pod", world.namespace, selector=f"job-name={job}")

    for pod in await eventually(pods):
        await world.patch("v1/Pod", pod["metadata"]["name"], {"metadata": {"annotations": dict.fromkeys(HOLD)}})


async def test_hooks_run_once_in_helms_order_through_a_whole_life(world, tmp_path, helm_runs):
    templates = (
        *(WEB, PASSWORD),
        hook("prepare", "pre-install", weight=5, generated=True),
        hook("zero", "pre-install", weight=-1, policy="hook-succeeded"),
        hook("migrate", "post-install,pre-upgrade"),
        hook("undo", "pre-rollback", ttlSecondsAfterFinished=1000),
        hook("drain", "pre-delete"),
        hook("sweep", "post-delete", policy="hook-succeeded"),
        hook("check", "test"),
    )
    one, two = (write_chart(tmp_path / each, *templates, version=f"{each}.0.0") for each in "12")
    async with world.operator(charted()):
        # Its Pods need the post-install hook, so that must not wait for them.
        await world.create(chart=one, values={"web": HOLD})
        await world.exists(JOB, "migrate", lambda job: job.get("status", {}).get("succeeded"))
        await world.reports("WaitingForRolloutComplete", "Deployment")
        assert history(world) == "zero prepare -zero web migrate"
        password = plain(await world.get(SECRET, "login"))

        await world.edit(chart=two, values={"web": None, "migrate": HOLD})
        await world.reports("WaitingForRolloutComplete", "pre-upgrade hook Job")
        await world.delete(DEPLOYMENT, "web")
        await world.exists(DEPLOYMENT, "web")
        assert await image(world) == "web:1.0.0"
        await let_go(world, "migrate")
        await world.ready()
        assert (history(world), await image(world)) == ("-migrate migrate web web -prepare", "web:2.0.0")

    runs, writes = helm_runs(), len(world.writes())
    async with world.operator(charted()):
        await world.settle()
        assert (helm_runs(), len(world.writes())) == (runs, writes)
        await world.edit(chart=one, values={"migrate": None})
        await world.ready()
        assert (history(world), await image(world)) == ("undo undo web", "web:1.0.0")
        assert (await world.get(JOB, "undo"))["spec"]["ttlSecondsAfterFinished"] == 1000
        assert plain(await world.get(SECRET, "login")) == password
        await world.settle()

    await world.remove(propagation="Foreground")
    async with world.operator(charted()):
        await world.removed()
    assert [each for each in history(world).split() if each not in ("-undo", "-migrate")] == [
        *("drain", "-web", "sweep", "-sweep", "-drain")
    ]
    assert [await world.uids(each) for each in (JOB, SECRET, DEPLOYMENT)] == [{}, {}, {}]


async def test_a_hook_whose_create_lands_after_its_cleanup_is_deleted_again(world, tmp_path, helm_on_path):
    annotations = {"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-succeeded"}
    script = json.dumps(config_map("script") | {"metadata": {"name": "script", "annotations": annotations}})
    jobs = hook("first", "pre-install", policy="hook-succeeded"), hook("stays", "post-install")
    chart = write_chart(tmp_path, WEB, script, *jobs, hook("last", "post-delete"))

    async def land_late():
        for kind, name in ((JOB, "first"), (CONFIG_MAP, "script")):
            body = json.loads(next(each.body for each in world.writes() if each.name == name))
            body["metadata"].pop("resourceVersion", None)
            await world.client.create(body)
            await world.gone(kind, name)

    async with world.operator(charted()):
        await world.create(chart=chart, values={"last": HOLD})
        await world.ready()
        await land_late()
        await world.edit(values={"last": HOLD, "another": "release"})
        await world.ready()
        await land_late()
        # A delete gets a conflict if the Job's status has just changed.
        done = [(each.verb, each.name) for each in world.writes("jobs") if each.status != 409]
        assert done == [("apply", "first"), ("delete", "first"), ("apply", "stays"), *[("delete", "first")] * 2]
        await world.edit(enabled=False)
        await world.exists(JOB, "last")
        await land_late()
        assert await world.get(JOB, "stays")


async def test_a_failed_hook_stops_the_release_until_it_is_tried_again(world, tmp_path, helm_on_path):
    chart = write_chart(tmp_path, WEB, hook("first", "pre-install", policy="hook-failed"), hook("last", "pre-delete"))
    async with world.operator(charted()):
        await world.create(chart=chart, values={"first": FAIL, "last": FAIL})
        await world.reports("ReconciliationError", "reconciler.dev/retry-hooks")
        await world.gone(JOB, "first")
    async with world.operator(charted()):
        await world.settle()
        assert history(world) == "first -first"
        await world.patch(WIDGET, "w", {"metadata": {"annotations": {"reconciler.dev/retry-hooks": "1"}}})
        await eventually(lambda: len(world.writes("jobs")) == 4)
        await world.edit(values={"first": None})
        await world.ready()
        assert history(world) == "first -first first web"

        # A render that fails is no reason to uninstall.
        await world.edit(chart=write_chart(tmp_path / "bad", '{{ fail "no such size" }}'))
        await world.reports("ReconciliationError", "no such size")
        assert history(world) == ""
        await world.edit(enabled=False)
        await world.reports("ReconciliationError", "reconciler.dev/skip-delete-hooks")
        assert await world.get(DEPLOYMENT, "web")
        await world.patch(WIDGET, "w", {"metadata": {"annotations": {"reconciler.dev/skip-delete-hooks": "true"}}})
        await world.ready()
    assert [await world.uids(each) for each in (JOB, SECRET, DEPLOYMENT)] == [{}, {}, {}]


async def test_a_password_is_each_owners_own_and_outlives_what_can_happen_to_it(world, tmp_path, helm_runs):
    chart = write_chart(tmp_path, PASSWORD.replace("login", '"{{ .Release.Name }}"'), DISK)

    async def password(name="w"):
        return plain(await world.exists(SECRET, name))

    async with world.operator(charted()):
        for name in ("w", "other"):
            await world.create(name, chart=chart)
            await world.ready(name)
        first = await password()
        assert (first != await password("other"), helm_runs()) == (True, 4)
        for lost in ("w", RECORD):
            await world.delete(SECRET, lost)
            await world.exists(SECRET, lost)
            assert await password() == first

        await world.remove()
        await world.removed()
        assert await world.get(CLAIM, "w")
        await world.create(chart=chart)
        await world.ready()
        assert await password() == first

    for lost in ("w", RECORD):
        await world.delete(SECRET, lost)
    async with world.operator(charted()):
        await world.reports("ReconciliationError", "data.password is lost")
        await world.patch(WIDGET, "w", {"metadata": {"annotations": {"reconciler.dev/regenerate": "1"}}})
        assert await password() != first


async def test_a_restore_runs_no_hook_and_a_forged_release_is_not_applied(world, tmp_path, helm_on_path):
    async with world.operator(charted()):
        await world.create(chart=write_chart(tmp_path, WEB, PASSWORD, hook("setup", "post-install,post-upgrade")))
        await world.ready()
    # The last release reads only version 1, and so stands aside.
    assert (await world.owner())["status"]["journal"]["version"] == 2
    password, record, _ = plain(await world.get(SECRET, "login")), await world.get(SECRET, RECORD), history(world)
    forged = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "forged"}}
    release = msgspec.structs.replace(Release.in_secret(record), objects=[forged])
    await world.patch(SECRET, RECORD, {"data": release.as_secret(world.namespace)["data"]})
    async with world.operator(charted()):
        await world.exists(SECRET, RECORD, lambda now: now["data"] == record["data"])
    await world.patch(WIDGET, "w", {"status": None}, "status")
    async with world.operator(charted()):
        await world.ready()
    assert (history(world), plain(await world.get(SECRET, "login"))) == ("", password)
    assert not await world.get(CONFIG_MAP, "forged")


async def test_helm_is_told_the_cluster_and_its_absence_prunes_nothing(world, tmp_path, helm_on_path, monkeypatch):
    template = """
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  version: {{ .Capabilities.KubeVersion.Version }}
  widgets: "{{ .Capabilities.APIVersions.Has "test.reconciler.dev/v1/Widget" }}"
  upgrade: "{{ .Release.IsUpgrade }}"
  {{ if and .Release.IsUpgrade .Values.wary }}{{ fail "give the old password" }}{{ end }}
"""
    served = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.test.reconciler.dev}
spec: {group: test.reconciler.dev, names: {kind: Widget}}
"""
    chart = write_chart(tmp_path / "first", template, **{"crds/widgets.yaml": served})
    async with world.operator(charted()):
        await world.create(chart=chart)
        await world.ready()
        version = msgspec.json.decode(world.cluster.kubectl("get", "--raw=/version"))["gitVersion"]
        assert (await world.get(CONFIG_MAP, "facts"))["data"] == {
            "version": version,
            "widgets": "true",
            "upgrade": "false",
        }
        for values in ({"a": 1}, {"wary": True}):
            await world.edit(values=values)
            await world.ready()
            assert (await world.get(CONFIG_MAP, "facts"))["data"]["upgrade"] == "true"
        missing = served.replace("widgets.", "sprockets.").replace("Widget", "Sprocket")
        await world.edit(chart=write_chart(tmp_path / "next", template, **{"crds/sprockets.yaml": missing}))
        await world.reports("ReconciliationError", "install the chart's CRDs first")
        await world.edit(chart=chart)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        await world.edit(values={"a": 2})
        await world.reports("ReconciliationError", "there is no helm")
    assert await world.get(CONFIG_MAP, "facts")


async def test_hooks_that_are_not_jobs_outlast_an_upgrade_a_failed_render_and_a_rename(world, tmp_path, helm_on_path):
    template = """
apiVersion: v1
kind: ConfigMap
metadata: {name: app, annotations: {helm.sh/hook: "pre-install,pre-upgrade,pre-delete", helm.sh/hook-weight: "-1"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
---
{{ if .Values.broken }}{{ fail "it is broken" }}{{ end }}
{{ if .Release.IsInstall }}
apiVersion: v1
kind: Secret
metadata: {name: key, annotations: {helm.sh/hook: pre-install}}
stringData: {password: {{ randAlphaNum 20 }} }
{{ end }}
"""
    hooks = hook("setup", "pre-install"), hook("drain", "pre-delete")
    plain_job = hook("migrate", "pre-upgrade").replace("helm.sh/hook", "example.com/hook")
    one = write_chart(tmp_path / "1", template, *hooks, plain_job)
    two = write_chart(tmp_path / "2", template, *hooks, hook("migrate", "pre-upgrade"), version="2.0.0")

    async def uids():
        return await world.uid(CONFIG_MAP, "app"), await world.uid(SECRET, "key")

    async with world.operator(charted()):
        await world.create(chart=one)
        await world.ready()
        before, _ = await uids(), history(world)
        await world.edit(values={"broken": True})
        await world.reports("ReconciliationError", "it is broken")
        await world.edit(chart=two, values=None)
        await world.ready()
        assert (history(world), await uids()) == ("-migrate migrate", before)
    async with world.operator(charted("renamed")):
        await world.settle()
        assert [each["name"] for each in (await world.ready())["status"]["components"]] == ["renamed"]
        assert (await uids(), "-" in history(world)) == (before, False)


async def test_an_edit_waits_for_an_interrupted_release_and_replaces_a_stuck_one(world, tmp_path, helm_on_path):
    chart = write_chart(tmp_path, WEB, hook("setup", "post-install"), hook("migrate", "pre-upgrade"))
    async with world.operator(charted(), clock=FastClock(3)):
        await world.create(chart=chart, values={"web": {"not a key": "x"}, "setup": HOLD})
        await world.reports("ReconciliationError", "not a key")
        await world.edit(values={"web": None})
        await world.exists(JOB, "setup")
        assert history(world).endswith("web setup")
        assert not await world.get(JOB, "migrate")
    await let_go(world, "setup")
    await world.exists(JOB, "setup", lambda job: job["status"].get("conditions"))
    await world.edit(values={"web": {"a": "b"}})
    async with world.operator(charted()):
        await world.ready()
    assert history(world) == "migrate web"
