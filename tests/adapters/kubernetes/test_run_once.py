"""A Job runs once for each version of its manifest, whatever deletes it afterwards."""

from reconciler.testing import HoldReply
from tests.fixtures.widgets import JOB, WIDGET, manifest, part, spelled_out, workload
from tests.world import condition


def migration(tag, **options):
    return [part("a", workload("a", JOB, container={"image": f"example.com/migrate:{tag}"}, **options))]


def runs(world):
    return sum(each.status == 201 for each in world.writes("jobs"))


async def test_a_job_with_a_ttl_runs_once_for_each_change_even_if_it_ends_while_the_operator_is_dead(world):
    held = world.proxy.inject(lambda r: r.is_write and r.resource == "jobs", HoldReply(), times=1)
    process = world.process("-m", "tests.fixtures.widgets")
    await world.create(components=migration(1, ttlSecondsAfterFinished=0))
    await held.reached()
    process.kill()
    await world.exists(JOB, "a", lambda job: condition(job, "Complete"))

    async with world.operator(spelled_out()):
        before = condition(await world.ready())
        await world.gone(JOB, "a")
        await world.settle()
        assert condition(await world.owner()) == before
    # As a restore from backup would.
    await world.patch(WIDGET, "w", {"status": None}, "status")
    async with world.operator(spelled_out()):
        await world.ready()
        assert runs(world) == 1
        await world.edit(components=migration(2, ttlSecondsAfterFinished=0))
        await world.ready()
        await world.gone(JOB, "a")
        await world.settle()
    assert runs(world) == 2


async def test_a_finished_job_that_is_cleaned_up_does_not_run_again_after_a_failed_render_or_a_move(world):
    async with world.operator(spelled_out()):
        await world.create(components=migration(1))
        await world.ready()
        await world.delete(JOB, "a")
        await world.edit(components=[migration(1)[0] | {"fails": True}])
        await world.reports("ReconciliationError")
        await world.edit(components=[migration(1)[0] | {"name": "renamed"}])
        await world.ready()
    assert runs(world) == 1


async def test_a_failed_job_outlives_its_ttl_and_runs_again_when_it_is_deleted(world):
    failing = {"pods": {"reconciler.dev/simulate": "fail"}, "backoffLimit": 0, "ttlSecondsAfterFinished": 0}
    async with world.operator(spelled_out()):
        await world.create(components=migration(1, **failing))
        await world.reports("ReconciliationError", "BackoffLimitExceeded")
        job = await world.get(JOB, "a")
        assert "ttlSecondsAfterFinished" not in job["spec"]
        await world.delete(JOB, "a")
        await world.exists(JOB, "a", lambda again: again["metadata"]["uid"] != job["metadata"]["uid"])


async def test_a_pod_that_does_not_restart_runs_again_for_any_change_to_its_spec(world):
    uids = set()
    await world.exists("v1/ServiceAccount", "default")
    await world.create()
    async with world.operator(spelled_out(), kubeconfig=world.cluster.kubeconfig):
        for image, args in (("a:1", []), ("a:2", []), ("a:2", ["again"])):
            spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image, "args": args}]}
            await world.edit(components=[part("a", manifest("v1/Pod", "a", spec=spec))])
            await world.exists(
                "v1/Pod", "a", lambda pod: pod["metadata"]["uid"] not in uids and pod["status"]["phase"] == "Running"
            )
            await world.reports("WaitingForRolloutComplete", "a has not finished")
            await world.patch("v1/Pod", "a", {"status": {"phase": "Succeeded"}}, "status")
            await world.ready()
            uids.add(await world.uid("v1/Pod", "a"))
    assert len(uids) == 3


async def test_a_new_owner_does_not_take_the_job_of_a_deleted_one_for_its_own(world):
    components = [part("a", workload("migrate", JOB))]
    async with world.operator(spelled_out()):
        await world.create(components=components)
        await world.ready()
        first = await world.uid(JOB, "migrate")
        # This holds the Job for as long as a busy garbage collector would.
        await world.patch(JOB, "migrate", {"metadata": {"finalizers": ["example.com/hold"]}})
        await world.remove()
        await world.create(components=components)
        await world.reports("WaitingForRolloutComplete", "is being deleted")
        await world.patch(JOB, "migrate", {"metadata": {"finalizers": None}})
        await world.ready()
    assert await world.uid(JOB, "migrate") != first
