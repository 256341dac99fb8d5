import pytest

from reconciler import Client, KindName
from reconciler.install.crds import install_crds
from reconciler.kube import errors
from reconciler.testing import DropRequest, Respond
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, CRD, config_map, crd, manifest, service
from tests.world import eventually, grant

ODD_TEXT = "".join(map(chr, [*range(0xA1), 0x2028, 0x2029, 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF, 0x10FFFF])) + "é😀 \\/ #: "


async def test_each_refusal_has_its_type_and_names_the_object(admin, namespace):
    await admin.create(config_map("a", namespace=namespace))
    with pytest.raises(errors.Conflict, match="already exists") as conflict:
        await admin.create(config_map("a", namespace=namespace))
    assert conflict.value.refused
    with pytest.raises(errors.Conflict, match=f"cannot delete ConfigMap {namespace}/a"):
        await admin.delete(CONFIG_MAP, "a", namespace, uid="another")
    with pytest.raises(errors.NotFound, match=f"cannot patch ConfigMap {namespace}/b"):
        await admin.patch(CONFIG_MAP, "b", namespace, {})
    with pytest.raises(errors.UnprocessableEntity) as invalid:
        await admin.apply(config_map("Not_A_Name", namespace=namespace))
    assert [cause["field"] for cause in invalid.value.causes] == ["metadata.name"]
    with pytest.raises(errors.KindNotServed, match=r"example\.com/v1/Nothing"):
        await admin.list("example.com/v1/Nothing")


async def test_an_absent_object_is_not_an_error_to_get_or_delete(admin, namespace):
    assert await admin.get(CONFIG_MAP, "absent", namespace) is None
    assert await admin.delete(CONFIG_MAP, "absent", namespace) is False


async def test_a_missing_right_is_forbidden_and_a_revoked_token_is_unauthorized(cluster, namespace, tmp_path):
    async with Client.connect(grant(cluster, namespace, [])) as nobody:
        with pytest.raises(errors.Forbidden, match="cannot list configmaps"):
            await nobody.list(CONFIG_MAP, namespace)
    wrong = tmp_path / "kubeconfig"
    wrong.write_text(cluster.kubeconfig.read_text())
    user = cluster.kubectl("config", "view", "--output=jsonpath={.users[0].name}")
    cluster.kubectl("config", "set-credentials", user, "--token=revoked", f"--kubeconfig={wrong}")
    async with Client.connect(wrong) as stranger:
        with pytest.raises(errors.Unauthorized):
            await stranger.list(CONFIG_MAP, namespace)


async def test_a_write_without_a_clear_answer_is_not_called_refused(client, proxy, namespace):
    proxy.inject(lambda request: request.is_write, Respond(503), times=1)
    with pytest.raises(errors.ApiError) as failure:
        await client.apply(config_map("a", namespace=namespace))
    assert not failure.value.refused
    proxy.inject(lambda request: request.is_write, DropRequest())
    with pytest.raises(errors.Unreachable, match="no answer from"):
        await client.apply(config_map("a", namespace=namespace))


async def test_a_throttled_request_is_sent_again(client, proxy, namespace):
    proxy.inject(lambda request: request.is_write, Respond(429, retry_after=0), times=2)
    await client.apply(config_map("a", namespace=namespace))
    assert [request.status for request in proxy.writes] == [429, 429, 201]


async def test_a_list_follows_its_pages_and_is_read_whole_if_they_expire(client, proxy, namespace):
    client = Client(client.connection, "test", page_size=2)
    for name in "abcde":
        await client.apply(config_map(name, namespace=namespace))
    found = await client.list(CONFIG_MAP, namespace, fields="metadata.name!=kube-root-ca.crt")
    assert [(each["kind"], each["metadata"]["name"]) for each in found] == [("ConfigMap", name) for name in "abcde"]
    assert sum(request.verb == "list" for request in proxy.requests) >= 3
    proxy.inject(lambda request: "continue" in request.query, Respond(410, "Expired"))
    assert await client.list(CONFIG_MAP, namespace, fields="metadata.name!=kube-root-ca.crt") == found


async def test_an_apply_at_resource_version_1_only_creates(admin, namespace):
    group = f"{namespace}.example.com"
    await install_crds(admin, [crd(group)])
    for body in (config_map("a"), service("a"), manifest(f"{group}/v1/Gadget", "a", spec={})):
        body["metadata"] |= {"namespace": namespace, "resourceVersion": "1"}
        created = await admin.apply(body)
        body["metadata"]["labels"] = {"second": "try"}
        with pytest.raises(errors.Conflict):
            await admin.apply(body)
        assert await admin.get(f"{body['apiVersion']}/{body['kind']}", "a", namespace) == created


@pytest.mark.parametrize("text", [ODD_TEXT, "\x7f", "a \x85 b", "null", "k" * 2000])
async def test_any_text_survives_apply_and_patch(admin, namespace, text):
    applied = await admin.apply(config_map("a", {"note": text}, namespace, key=text))
    assert (applied["data"]["key"], applied["metadata"]["annotations"]["note"]) == (text, text)
    patched = await admin.patch(CONFIG_MAP, "a", namespace, {"data": {"other": text}})
    assert patched["data"] == {"key": text, "other": text}


@pytest.mark.parametrize("name", ["system:a b", "a?watch=true#b", "a+b&c;d\\e", "é😀\x85\t", "..a"])
async def test_an_odd_name_addresses_just_that_object(admin, name):
    await admin.apply(manifest(CLUSTER_ROLE, name))
    assert (await admin.get(CLUSTER_ROLE, name))["metadata"]["name"] == name
    assert await admin.delete(CLUSTER_ROLE, name)


@pytest.mark.parametrize("name", ["", ".", "..", "a/status", "a%2Fb"])
async def test_a_name_that_would_address_another_path_is_never_sent(client, proxy, namespace, name):
    with pytest.raises(ValueError, match="not a valid name"):
        await client.delete(CONFIG_MAP, name, namespace)
    assert not proxy.writes


async def test_discovery_notices_a_kind_arriving_and_leaving(admin, client, namespace):
    group = f"{namespace}.example.com"
    name = KindName.parse(f"Gadget.{group}")
    assert await client.discovery.find(name) is None
    await admin.apply(crd(group, versions=("v1beta1", "v1")))
    assert (await eventually(lambda: client.discovery.find(name))).name.version == "v1"
    await admin.delete(CRD, f"gadgets.{group}")

    async def unserved():
        try:
            await client.list(str(name))
        except errors.KindNotServed:
            return await client.discovery.find(name) is None

    await eventually(unserved)


async def test_a_failing_discovery_is_not_taken_for_absence(client, proxy):
    proxy.inject(lambda request: request.path == "/apis/apps/v1", Respond(503))
    with pytest.raises(errors.ApiError):
        await client.kind("apps/v1/Deployment")
    assert (await client.kind("batch/v1/Job")).plural == "jobs"
