"""The simulator's guesses, and a pool's life. On real AWS, a failed guess is a fault of the simulator.

Whatever is made here needs the cluster and owner tags, and a token of the engine's form, or `destroy aws` keeps it.
"""

import secrets

import pytest

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.inventory import read_hosts, read_instances
from adapters.aws.ec2.roles import Role
from adapters.aws.pool.removability import NO_HOST, NO_INSTANCE
from controllers.main import operator
from tests.controllers.nodepool.commands import owner_tags
from tests.controllers.nodepool.pools import DYNAMIC, NODE_POOL, SPEED, Cloud, aws, spec
from tests.world import condition, eventually

TYPE = "m5.large"


async def answer(call):
    """The call's result, or its error code."""
    try:
        return await call
    except Ec2Error as error:
        return error.code


async def until(target, probe, expected):
    async def matches():
        assert await answer(probe()) == expected
        return True

    await eventually(matches, target.patience)


def tagged(target, *kinds):
    pairs = [{"Key": key, "Value": value} for key, value in owner_tags(cluster=target.cluster_id).items()]
    return [{"ResourceType": kind, "Tags": pairs} for kind in kinds]


@pytest.fixture
async def launch(target, ec2):
    [image] = await ec2.image(target.ami)
    disks = [each["DeviceName"] for each in image["BlockDeviceMappings"] if "Ebs" in each]
    return {
        "ImageId": target.ami,
        "InstanceType": TYPE,
        "SubnetId": target.subnet,
        "MinCount": 1,
        "MaxCount": 1,
        "MetadataOptions": {"HttpTokens": "required", "InstanceMetadataTags": "disabled"},
        "BlockDeviceMappings": [{"DeviceName": name, "Ebs": {"DeleteOnTermination": True}} for name in disks],
        "TagSpecifications": tagged(target, "instance", "volume", "network-interface"),
    }


async def test_an_unknown_id_is_not_found_though_the_policy_allows_removal_only_by_tag(ec2, launch):
    calls = ec2.dry_run_terminate(NO_INSTANCE), ec2.dry_run_tag(NO_INSTANCE, {tags.KEYS: ""}), ec2.release(NO_HOST)
    assert [await answer(each) for each in calls] == [*["InvalidInstanceID.NotFound"] * 2, "InvalidHostID.NotFound"]
    del launch["TagSpecifications"]
    if await answer(ec2.dry_run_launch(launch)) != "UnauthorizedOperation":
        pytest.skip("the codes match, but `authorize_unknown_ids` shows only under the policy that `iam-policy` prints")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({}, None),
        ({"InstanceType": "m5.nonesuch"}, "InvalidParameterValue"),
        ({"InstanceType": "m6g.large"}, "InvalidParameterValue"),
        ({"SecurityGroupIds": ["sg-00000000000000000"]}, "InvalidGroup.NotFound"),
        ({"CpuOptions": {"NestedVirtualization": "enabled"}}, "InvalidParameterCombination"),
    ],
    ids=["valid", "type", "architecture", "group", "nested"],
)
async def test_a_dry_run_checks_values(ec2, launch, change, code):
    assert await answer(ec2.dry_run_launch(launch | change)) == code


@pytest.mark.parametrize(("name", "nests"), [("c8i.large", True), ("c8i.metal-48xl", False), (TYPE, False)])
async def test_which_types_have_nested_virtualization(ec2, name, nests):
    if (found := await answer(ec2.instance_type(name))) == "InvalidInstanceType":
        pytest.skip(f"the region has no {name}")
    assert ("nested-virtualization" in found[0]["ProcessorInfo"].get("SupportedFeatures", ())) == nests


async def reaches(target, ec2, id, state):
    found = []

    async def states():
        found[:] = [each async for each in ec2.instances({"instance-id": [id]})]
        return [each["State"]["Name"] for each in found]

    await until(target, states, [state])
    return found[0]


async def test_a_token_launches_once_and_a_terminated_instance_keeps_its_zone_and_tags(target, ec2, launch):
    [id] = await ec2.launch(launch, token := secrets.token_hex(16))
    assert await ec2.launch(launch, token) == [id]
    assert await answer(ec2.launch(launch | {"MaxCount": 2}, token)) == "IdempotentParameterMismatch"
    await reaches(target, ec2, id, "running")
    await ec2.terminate([id])
    ended = await reaches(target, ec2, id, "terminated")
    assert {
        "replay": await answer(ec2.launch(launch, token)),
        "zone": bool(ended["Placement"].get("AvailabilityZone")),
        "kept": [field for field in ("Tags", "SubnetId", "BlockDeviceMappings") if ended.get(field)],
    } == {"replay": "IdempotentInstanceTerminated", "zone": True, "kept": ["Tags"]}


async def test_a_public_parameter_gives_an_ami_and_an_unknown_one_is_not_found(target, ec2):
    [image] = await ec2.image(await ec2.parameter(target.parameter))
    assert (image["Architecture"], image["PlatformDetails"]) == ("x86_64", "Linux/UNIX")
    assert await answer(ec2.parameter(f"{target.parameter}-nonesuch")) == "ParameterNotFound"
    assert await answer(ec2.parameter(f"{target.parameter}:999999")) == "ParameterVersionNotFound"
    if (own := await answer(ec2.parameter(f"/{target.cluster_id}"))) == "ParameterNotFound":
        pytest.skip("the codes match, but a denial shows only under the policy that `iam-policy` prints")
    assert own == "AccessDeniedException"


def into(reservation):
    return {"CapacityReservationSpecification": {"CapacityReservationTarget": {"CapacityReservationId": reservation}}}


async def test_an_unknown_reservation_is_not_found(ec2, launch):
    calls = ec2.capacity_reservation(id := "cr-0123456789abcdef0"), ec2.dry_run_launch(launch | into(id))
    assert [await answer(each) for each in calls] == ["InvalidCapacityReservationId.NotFound"] * 2


async def test_a_reservation_takes_what_fits_and_has_the_slot_back_after_a_termination(target, ec2, launch, given):
    id = given("RESERVATION")

    async def free():
        return (await ec2.capacity_reservation(id))[0]["AvailableInstanceCount"]

    [found], [subnet] = await ec2.capacity_reservation(id), await ec2.subnets({"subnet-id": [target.subnet]})
    fields = [found[name] for name in ("InstanceType", "Tenancy", "AvailabilityZoneId", "AvailableInstanceCount")]
    assert fields == [TYPE, "default", subnet["AvailabilityZoneId"], 1], "RESERVATION is not as this test needs it"
    request = launch | into(id)
    [instance] = await ec2.launch(request | {"MaxCount": 2}, secrets.token_hex(16))
    running = await reaches(target, ec2, instance, "running")
    await until(target, free, 0)
    seen = {
        "in": running.get("CapacityReservationId"),
        "dry run when full": await answer(ec2.dry_run_launch(request)),
        "launch when full": await answer(ec2.launch(request, secrets.token_hex(16))),
    }
    await ec2.terminate([instance])
    await until(target, free, 1)
    assert seen == {"in": id, "dry run when full": None, "launch when full": "ReservationCapacityExceeded"}


async def test_dedicated_tenancy_needs_no_host_and_no_further_permission(target, ec2, launch, given):
    given("DEDICATED")
    [id] = await ec2.launch(launch | {"Placement": {"Tenancy": "dedicated"}}, secrets.token_hex(16))
    placement = (await reaches(target, ec2, id, "running"))["Placement"]
    await ec2.terminate([id])
    assert (placement["Tenancy"], placement.get("HostId")) == ("dedicated", None)


async def test_a_role_is_assumed_only_with_its_external_id(target, given):
    """This only reads, since the clean-up does not cover the role's account."""
    role = Role(given("ROLE"), given("EXTERNAL_ID"))
    async with Ec2.connect(role=role) as assumed:
        assert await assumed.account_id() == role.account_id
        assert await assumed.instance_type(TYPE)
        assert await assumed.image(await assumed.parameter(target.parameter))
    for external_id in ("", target.cluster_id):
        async with Ec2.connect(role=Role(role.arn, external_id)) as refused:
            with pytest.raises(Ec2Error, match="sts:AssumeRole failed with AccessDenied"):
                await refused.instance_type(TYPE)


async def test_a_host_from_allocation_to_a_replay_after_its_release(target, ec2, launch, host_type):
    [subnet], [kind] = await ec2.subnets({"subnet-id": [target.subnet]}), await ec2.instance_type(host_type)
    request = {"AvailabilityZone": subnet["AvailabilityZone"], "InstanceType": host_type, "Quantity": 1}
    request |= {"AutoPlacement": "off", "HostMaintenance": "off", "TagSpecifications": tagged(target, "dedicated-host")}
    [id] = await ec2.allocate(request, token := secrets.token_hex(16))
    assert await ec2.allocate(request, token) == [id]

    async def states():
        return [each["State"] for each in await ec2.hosts_by_id([id])]

    await until(target, states, ["available"])
    [host] = await ec2.hosts_by_id([id])
    slots = {e["InstanceType"]: e["TotalCapacity"] for e in host["AvailableCapacity"]["AvailableInstanceCapacity"]}
    other = {"InstanceType": "c8i.large" if host_type.startswith("m5.") else TYPE}
    misplaced = await answer(ec2.dry_run_launch(launch | other | {"Placement": {"Tenancy": "host", "HostId": id}}))
    await ec2.release(id)
    await until(target, states, ["released"])
    assert {
        "slots": slots[host_type],
        "another type": misplaced,
        "second release": await answer(ec2.release(id)),
        "replay": await answer(ec2.allocate(request, token)),
    } == {
        "slots": host["HostProperties"]["TotalVCpus"] // kind["VCpuInfo"]["DefaultVCpus"],
        "another type": "InvalidHostConfiguration",
        "second release": "InvalidHostID.NotFound",
        "replay": [id],
    }


@pytest.mark.parametrize("on_hosts", [False, True], ids=["shared", "hosts"])
async def test_a_pool_is_created_scaled_rolled_and_leaves_nothing(request, target, ec2, install, make_world, on_hosts):
    fields = {"instanceType": TYPE, "ami": target.ami, "subnets": [{"id": target.subnet}]}
    if on_hosts:
        fields |= {"instanceType": request.getfixturevalue("host_type"), "hostPlacement": DYNAMIC}
    settings, speed = {"cluster_id": target.cluster_id, "poll_interval": 5}, 1 if target.real else SPEED
    async with make_world(NODE_POOL, install(operator)) as world, Cloud(world, None, None).operator(settings, speed):
        owner, seen = owner_tags(world.namespace)[tags.OWNER], set()

        async def observe():
            """(The pool is ready, live instances, it has hosts, instances so far)."""
            pool = await world.owner()
            ready = pool and condition(pool).get("observedGeneration") == pool["metadata"]["generation"]
            instances, hosts = [
                [
                    each.id
                    for each in await read(ec2, target.cluster_id)
                    if each.tags.get(tags.OWNER) == owner and not each.gone
                ]
                for read in (read_instances, read_hosts)
            ]
            seen.update(instances)
            return ready and condition(pool)["status"] == "True", len(instances), bool(hosts), len(seen)

        await world.create(**spec(1, **fields))
        await until(target, observe, (True, 1, on_hosts, 1))
        await world.edit(replicas=2)
        await until(target, observe, (True, 2, on_hosts, 2))
        await world.edit(replicas=1)
        await until(target, observe, (True, 1, on_hosts, 2))
        await world.edit(**aws(metadataOptions={"hopLimit": 2}))
        await until(target, observe, (True, 1, on_hosts, 3))
        await world.remove()
        await until(target, observe, (None, 0, False, 3))
