import pytest

from reconciler import Client
from reconciler.install.crds import install_crds
from reconciler.install.pruning import narrowed, pruned
from reconciler.install.session import InstallError
from reconciler.testing import Respond
from tests.install.bench import delete_crd
from tests.install.sites import crd, site
from tests.world import eventually

TEXT = {"type": "string"}
FREE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
EMBEDDED = {"x-kubernetes-embedded-resource": True}


def fields(*texts, **others):
    return {"type": "object", "properties": dict.fromkeys(texts, TEXT) | others}


def list_of(schema):
    return {"type": "array", "items": schema}


def map_of(schema):
    return {"type": "object", "additionalProperties": schema}


AB = {"a": "1", "b": "2"}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}
CHANGES = {
    "field": (fields("a", "b"), fields("a"), AB, {"b"}),
    "list": (list_of(fields("a", "b")), list_of(fields("a")), [{"a": "1"}, AB], {"[].b"}),
    "map": (map_of(fields("a", "b")), map_of(fields("a")), {"key": AB}, {"*.b"}),
    "mapTyped": (map_of(TEXT), fields("a"), AB, {"b"}),
    "freeTyped": (FREE, fields("a"), AB, {"b"}),
    "partlyTyped": (FREE, FREE | fields(inner=fields("a")), {"inner": AB, "other": AB}, {"inner.b"}),
    "anyKey": (FREE, map_of(True), {"key": {"a": "1"}, "text": "x"}, {"*.a"}),
    "scalar": (fields("a"), TEXT, {"a": "1"}, {"a"}),
    "embedded": (fields("a") | EMBEDDED, fields("a", "kind"), POD, {"apiVersion", "metadata"}),
    "unused": (fields("a", "b"), fields("a"), {"a": "1"}, set()),
}
GROWTH = {
    "added": (fields("a"), fields("a", "b"), {"a": "1"}, set()),
    "freed": (fields(inner=list_of(fields("a"))), FREE, {"inner": [{"a": "1"}]}, set()),
    "mapped": (fields("a", "b"), map_of(TEXT), AB, set()),
    "described": (FREE | EMBEDDED, FREE | EMBEDDED | {"description": "x"}, POD | AB, set()),
}


def versioned(name, **schemas):
    """The last version is the stored one."""
    versions = [
        {"name": version, "served": True, "storage": version == [*schemas][-1], "schema": {"openAPIV3Schema": schema}}
        for version, schema in schemas.items()
    ]
    return crd(name, versions=versions)


@pytest.fixture
async def things(cluster, bench, namespace):
    """`await things(stored, v1=schema)` has another tool install a CRD and store an object, and gives the name."""
    name = f"things.{bench.name}.cluster.x-k8s.io"

    async def install(stored, **schemas):
        async with Client.connect(cluster.kubeconfig, field_manager="helm") as helm:
            await install_crds(helm, [versioned(name, **schemas)])
            head = {"apiVersion": f"{name.partition('.')[2]}/{[*schemas][-1]}", "kind": "Things"}
            if stored:
                await helm.create(head | {"metadata": {"name": "one", "namespace": namespace}} | stored)
        return name

    yield install
    await delete_crd(bench.admin, name)


def lists(bench):
    return [each for each in bench.proxy.requests if each.verb == "list"]


@pytest.mark.parametrize("name", CHANGES | GROWTH)
def test_a_schema_narrows_unless_it_only_grows(name):
    old, new, *_ = (CHANGES | GROWTH)[name]
    assert any(narrowed(old, new)) == (name in CHANGES)


async def test_what_is_foretold_is_what_the_server_prunes(bench, things, namespace):
    cases = CHANGES | GROWTH
    old, new, stored, _ = ({name: case[part] for name, case in cases.items()} for part in range(4))
    name = await things({"spec": stored}, v1=fields(spec=fields(**old)))
    await bench.admin.apply(versioned(name, v1=fields(spec=fields(**new))))

    async def pruned_by_the_server():
        spec = (await bench.admin.get(f"{name.partition('.')[2]}/v1/Things", "one", namespace))["spec"]
        return spec != stored and spec

    after = await eventually(pruned_by_the_server)
    for key, (_, schema, value, lost) in cases.items():
        assert set(pruned(value, schema)) == lost, key
        assert (after[key] != value) == bool(lost), key
        assert not any(pruned(after[key], schema)), key


async def test_a_loss_is_named_before_any_write_or_hand_over(bench, capi, things, namespace):
    many = {f"x{n:02}": "" for n in range(12)}
    stored = {"spec": {"ports": [AB]}, "status": many}
    name = await things(stored, v1=fields(spec=fields("idle", ports=list_of(fields("a", "b"))), status=FREE))
    new = versioned(name, v1=fields(spec=fields(ports=list_of(fields("a"))), status=fields("phase")))
    message = (
        rf"CRD {name}: the new schema of v1 would prune spec\.ports\[\]\.b, status\.x00, .*x08 and 3 more "
        rf"from 1 of 1 objects, such as Things {namespace}/one; .* --allow-data-loss"
    )
    for dry_run in (True, False):
        with pytest.raises(InstallError, match=message):
            await bench.install(further=[new], dry_run=dry_run, timeout=1)
    assert not bench.proxy.writes


async def test_the_operators_own_crd_is_replaced_only_with_the_flag(bench, namespace):
    name = f"sites.{bench.name}.example.com"
    await install_crds(bench.admin, [crd(name, fields(extra=FREE), "Site")])
    await bench.admin.apply(site(bench.name, namespace) | {"extra": AB})
    with pytest.raises(InstallError, match="would prune extra from"):
        await bench.install("crds")
    code, output = await bench.command("install", "--install-scope=crds", "--allow-data-loss")
    assert code == 0
    assert f"warning: CRD {name}: the new schema of v1 would prune extra" in output
    assert f"CRD {name} configured" in output


async def test_growth_needs_no_list_and_an_unused_field_may_go_if_that_can_be_seen(bench, things):
    name = await things({"spec": {"a": "1"}}, v1=fields(spec=fields("a")))
    await bench.install("crds", further=[versioned(name, v1=fields(spec=fields("a", "b")))])
    assert not lists(bench)

    narrower = [versioned(name, v1=fields(spec=fields("a")))]
    bench.proxy.inject(lambda request: request.resource == "things", Respond(403), times=1)
    with pytest.raises(InstallError, match=r"would prune spec\.b\. This is judged by the CRDs alone.*cannot list"):
        await bench.install("crds", further=narrower)
    await bench.install("crds", further=narrower)


async def test_a_version_may_not_go_or_take_over_storage_at_the_objects_cost(bench, things, namespace):
    wide, narrow = fields(spec=fields("a", "b")), fields(spec=fields("a"))
    name = await things({"spec": AB}, v1beta1=wide, v1=wide)
    for schemas, message in [
        ({"v1": wide}, f"v1beta1 would no longer be served, and there are objects, such as Things {namespace}/one"),
        ({"v1beta1": wide, "v1": wide, "v2": narrow}, r"storing v1 as v2 would prune spec\.b"),
        ({"v1beta1": wide}, r"status\.storedVersions.*cannot drop it.*install one that has both"),
    ]:
        with pytest.raises(InstallError, match=message):
            await bench.install("crds", further=[versioned(name, **schemas)])
    assert not bench.proxy.writes

    await bench.admin.delete(f"{name.partition('.')[2]}/v1/Things", "one", namespace)
    await bench.install("crds", further=[versioned(name, v1=narrow)])
