"""`amiParameter`, under the printed IAM policy."""

import json

from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import AMI, NODE_POOL, aws, spec
from tests.world import condition

PUBLIC, OWN = "/aws/service/eks/optimized-ami/1.33/image_id", "/images/workers"
VALIDATION, NEWER, UNREADABLE = "ValidationSucceeded", "AMIUpdateAvailable", "AMIParameterUnreadable"


def images(cloud):
    return [each["image"] for each in cloud.live_instances() if each["state"] == "running"]


async def test_a_pool_keeps_its_ami_until_it_is_asked_to_roll_and_can_go_back(world, cloud):
    async def edited(**change):
        await world.edit(**change)
        return await world.ready()

    enforce(cloud)
    cloud.put_parameter(PUBLIC, AMI)
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
        first = ids(cloud.instances())
        await edited(**aws(ami=None, amiParameter=PUBLIC))
        assert ids(cloud.instances()) == first
    cloud.put_parameter(PUBLIC, newer := cloud.add_image())

    # As a restore leaves it, with no status and no journal. What a tenant could put in their place counts for nothing.
    forged = json.dumps({"version": 1, "notes": {"aws": [f"ami {newer}"]}, "seals": {"aws": [newer]}})
    await world.patch(NODE_POOL, "w", {"status": None}, subresource="status")
    await world.patch(NODE_POOL, "w", {"metadata": {"annotations": {"reconciler.dev/journal": forged}}})
    async with cloud.operator():
        pool = await edited(replicas=2)
        assert (images(cloud), pool["status"]["ami"], pool["status"]["latestAmi"]) == ([AMI] * 2, AMI, newer)
        assert "amiRevision to 1" in condition(pool, NEWER)["message"]
        assert first < ids(cloud.live_instances())
        assert pool["status"]["journal"]["version"] == 2
        await edited(replicas=0)

    cloud.fail("GetParameter", "InternalServerError")
    async with cloud.operator():
        pool = await edited(replicas=1)
        assert (images(cloud), condition(pool, UNREADABLE)["status"]) == ([AMI], "True")
        await world.edit(**aws(amiRevision=1))
        assert condition(await world.reports(UNREADABLE, type=UNREADABLE))["status"] == "False"
        cloud.clear_failures()
        pool = await world.ready()
        assert (images(cloud), condition(pool, NEWER), condition(pool, UNREADABLE)) == ([newer], {}, {})
        await edited(**aws(amiRevision=None))
        assert images(cloud) == [AMI]

        cloud.deregister_image(AMI)
        await world.edit(**aws(resourceTags=[{"key": "a", "value": "b"}]))
        await world.reports("ValidationFailed", "raise spec.platform.aws.amiRevision", type=VALIDATION)
        await edited(**aws(followAmiParameter=True))
        assert images(cloud) == [newer]
        launched = ids(cloud.instances())
        pool = await edited(**aws(ami=newer, amiParameter=None, followAmiParameter=None))
        assert (ids(cloud.instances()), "ami" in pool["status"]) == (launched, False)
        assert pool["status"]["journal"]["version"] == 1


async def test_going_back_to_a_revision_whose_ami_was_lost_with_the_status_rolls_nothing(world, cloud):
    cloud.put_parameter(PUBLIC, AMI)
    async with cloud.operator():
        await world.create(**spec(1, ami=None, amiParameter=PUBLIC, amiRevision=2))
        await world.ready()
    cloud.put_parameter(PUBLIC, cloud.add_image())
    await world.patch(NODE_POOL, "w", {"status": None}, subresource="status")
    async with cloud.operator():
        for revision in (1, 0):
            await world.edit(**aws(amiRevision=revision))
            await world.reports(UNREADABLE, f"the AMI of revision {revision} is not known", type=UNREADABLE)
    assert [each["image"] for each in cloud.instances()] == [AMI]


async def test_a_tenant_learns_nothing_of_a_parameter_but_an_ami(world, cloud):
    enforce(cloud, "--ami-parameter=arn:aws:ssm:us-east-1:123456789012:parameter/images/*")
    cloud.put_parameter("/database/password", "hunter2")
    cloud.put_parameter("/images/password", "hunter2")
    cloud.put_parameter("/images/sealed", AMI, type="SecureString")
    cloud.put_parameter(OWN, AMI)
    cloud.put_parameter(OWN, "ami-00000000")
    async with cloud.operator():
        await world.create(**spec(1, ami=None, amiParameter="/a"))
        for name, text in {
            "/database/password": "ssm:GetParameter is denied",
            "/images/password": "is not an AMI's id",
            "/images/sealed": "is not an AMI's id",
            "/images/missing": "there is no /images/missing",
            OWN: "amiParameter: ami-00000000 does not exist",
        }.items():
            await world.edit(**aws(amiParameter=name))
            pool = await world.reports("ValidationFailed", text, type=VALIDATION)
            assert "hunter2" not in json.dumps([pool, await world.events()])
        # A value that could not be launched was not pinned.
        cloud.put_parameter(OWN, AMI)
        await world.ready()
        await world.edit(**aws(amiParameter=f"arn:aws:ssm:us-east-1:123456789012:parameter{OWN}:1"))
        await world.ready()
    assert [each["image"] for each in cloud.instances()] == [AMI]
    assert not any(call["parameters"]["WithDecryption"] for call in cloud.calls("GetParameter"))
