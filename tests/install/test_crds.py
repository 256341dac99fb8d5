import enum
import json
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import ConfigDict, Field, HttpUrl, SecretStr

from reconciler import CelRule, Client, CustomResource, Immutable, Model, Status
from reconciler.install.crds import crd_for, install_crds
from reconciler.install.schema import scale_subresource, structural_schema
from reconciler.install.session import InstallError
from reconciler.kube.errors import ConfigurationError, UnprocessableEntity
from tests.fixtures.widgets import CRD, crd, manifest


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Tree(Model):
    label: str
    children: list["Tree"] = Field(default_factory=list)


class Cat(Model):
    species: Literal["cat"]
    lives: int = 9


class Dog(Model):
    species: Literal["dog"]
    owner: str | None = None


class Open(Model):
    model_config = ConfigDict(extra="allow")
    known: int = 0


class AwkwardSpec(Model):
    needed: str
    needed_or_null: int | None
    optional: str | None = None
    limit: int | None = 5
    port: int | str = "http"
    ratio: int | float = 1
    either: str | list[str] | None = None
    colour: Colour = Colour.RED
    shade: Colour | None = Colour.BLUE
    mode: Literal["a", "b"] = "a"
    mixed: Literal["a", 1] = 1
    mode_or_null: Literal["a", "b", None] = None
    pet: Annotated[Cat | Dog, Field(discriminator="species")] | None = None
    dog: Dog = Dog(species="dog")
    tree: Tree | None = None
    extensible: Open | None = None
    counts: dict[str, int] = Field(default_factory=dict)
    overrides: dict[str, int | None] = Field(default_factory=dict)
    by_colour: dict[Colour, Cat] = Field(default_factory=dict)
    gaps: list[int | None] = Field(default_factory=list)
    anything: Any = None
    free: dict[str, Any] = Field(default_factory=dict)
    tags: set[str] = Field(default_factory=set)
    tags_or_null: set[str | None] = Field(default_factory=set)
    pair: tuple[str, int] = ("a", 1)
    at: datetime | None = None
    since: datetime = datetime.min  # noqa: DTZ901 - the server refuses a time without a zone
    day: date | None = None
    wait: timedelta = timedelta(seconds=5)
    price: Decimal = Decimal("1.5")
    link: HttpUrl | None = None
    password: SecretStr = SecretStr("initial")
    percent: Annotated[int, Field(gt=0, le=100, multiple_of=5)] = 5
    share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    unset: Annotated[int, Field(ge=1)] = 0
    slug: Annotated[str, Field(pattern="^[a-z]+$", max_length=5)] = ""
    signed: Annotated[int, Field(ge=-(2**63), le=2**63 - 1)] = 0
    unsigned: Annotated[int, Field(ge=0, lt=2**64)] = 2**64 - 1
    exact: Annotated[int, Field(le=2**53 + 1)] = 0
    bytes: Annotated[int, Field(le=2**40)] = 2**33
    tenths: Annotated[float, Field(multiple_of=0.1)] = 0
    unreserved: Annotated[str, Field(pattern=re.compile("^(?!kube-)"))] = "a"
    few: Annotated[list[str], Field(max_length=1)] = Field(default_factory=list)


class Awkward(CustomResource, group="install.reconciler.dev", version="v1", namespaced=False):
    spec: AwkwardSpec


class Bare(CustomResource, group="install.reconciler.dev", version="v1"):
    pass


@pytest.fixture
async def client(cluster):
    async with Client.connect(cluster.kubeconfig) as connected:
        yield connected


@pytest.fixture
async def submit(client):
    await install_crds(client, [crd_for(Awkward), crd_for(Bare)])

    async def dry_run(spec):
        head = {"apiVersion": "install.reconciler.dev/v1", "kind": "Awkward", "metadata": {"name": "a"}}
        return (await client.create(head | {"spec": spec}, dry_run=True))["spec"]

    return dry_run


LEAST = {"needed": "a", "neededOrNull": 1}
VALID = [
    *({}, {"neededOrNull": None}, {"optional": None}, {"limit": None}, {"shade": None}, {"modeOrNull": None}),
    *({"port": 80}, {"port": "80"}, {"ratio": 0.5}, {"either": "a"}, {"either": ["a"]}, {"mixed": "a"}),
    *(
        {"pet": {"species": "dog", "owner": "me"}},
        {"extensible": {"more": [1]}},
        {"byColour": {"red": {"species": "cat"}}},
    ),
    {"tree": {"label": "a", "children": [{"label": "b", "children": [{"label": "c"}]}]}},
    *({"overrides": {"a": None}}, {"gaps": [1, None]}, {"anything": [{"a": None}]}, {"free": {"a": {"b": None}}}),
    *({"tags": ["a", "b"]}, {"tagsOrNull": ["a", None]}, {"pair": ["b", 2]}, {"at": "2030-01-01T00:00:00+01:00"}),
    *({"day": "2030-01-01"}, {"wait": "PT1M"}, {"price": "2.25"}, {"link": "https://example.com/"}, {"percent": 100}),
    *({"signed": 2**63 - 1}, {"signed": -(2**63)}, {"unsigned": 1}, {"exact": 2**53 + 1}, {"bytes": 2**40}),
    *({"tenths": 0.3}, {"tenths": -0.7}, {"unreserved": "b"}),
]
INVALID = {
    "needed": None,
    "optional": 1,
    "port": True,
    "colour": "green",
    "mode": "c",
    "mixed": 2,
    "modeOrNull": "c",
    "pet": "cat",
    "tree": {"children": []},
    "counts": {"a": "b"},
    "tags": ["a", "a"],
    "at": "noon",
    "day": "x",
    "percent": 0,
    "share": 1,
    "unset": -1,
    "bytes": 2**40 + 1,
    "unsigned": -1,
    "slug": "A",
    "few": ["a", "b"],
}


async def test_a_valid_spec_means_the_same_after_the_server_has_pruned_and_defaulted_it(submit):
    for fields in VALID:
        stored = await submit(LEAST | fields)
        assert AwkwardSpec.model_validate(stored) == AwkwardSpec.model_validate(LEAST | fields), fields


async def test_the_server_refuses_an_invalid_spec_and_names_the_field(submit):
    named = set()
    for field, value in INVALID.items():
        try:
            await submit(LEAST | {field: value})
        except UnprocessableEntity as error:
            named |= {field} if f"spec.{field}" in error.message else set()
    assert named == INVALID.keys()


async def test_plain_defaults_show_on_the_object(submit):
    assert (await submit(LEAST)).items() >= {"limit": 5, "port": "http", "colour": "red", "percent": 5}.items()


def test_a_secret_default_is_not_published():
    assert "initial" not in json.dumps(crd_for(Awkward))


async def test_when_one_crd_is_refused_none_is_installed(client, namespace):
    good, bad = crd(f"{namespace}.example.com"), crd("nodot")
    with pytest.raises(InstallError, match=r"(?s)nothing was changed.*gadgets\.nodot"):
        await install_crds(client, [good, bad])
    assert await client.get(CRD, good["metadata"]["name"]) is None


class Endpoint(Model):
    host: str
    zone: str | None
    port: int = 80


class Member(Model):
    name: str
    role: str


@CelRule("self.ready <= self.total && self.endpoint.host != 'self.nothing'", "has too many ready")
@CelRule("has(self.address) || has(self.endpoint)", "needs an address")
class DoorStatus(Status):
    address: Annotated[str, Field(min_length=1)]
    ready: int
    total: int | None = None
    phase: str = "Pending"
    limit: int | None = 5
    id: Annotated[str | None, Immutable] = None
    serial: Annotated[int, Immutable] = 0
    endpoint: Endpoint | None = None
    endpoints: list[Endpoint] = Field(default_factory=list)
    by_zone: dict[str, Endpoint] = Field(default_factory=dict)
    members: list[Member] = Field(
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    )
    size: Annotated[int, Field(ge=0, le=2**63 - 1)] | None = None


class DoorSpec(Model):
    most: int = 10


@CelRule("self.spec.most > 0 && (!has(self.status) || self.status.total <= self.spec.most)", "is over the most")
class Door(CustomResource, group="install.reconciler.dev", version="v1"):
    spec: DoorSpec
    status: DoorStatus


async def test_status_can_be_written_a_few_fields_at_a_time_and_its_rules_still_hold(client, namespace):
    async def write(**fields):
        return (await client.patch(kind, "a", namespace, {"status": fields}, subresource="status"))["status"]

    kind = "install.reconciler.dev/v1/Door"
    await install_crds(client, [crd_for(Door)])
    with pytest.raises(UnprocessableEntity, match="is over the most"):
        await client.create(manifest(kind, "a", namespace=namespace, spec={"most": 0}))
    assert Door.model_validate(await client.create(manifest(kind, "a", namespace=namespace, spec={}))).status.id is None

    assert await write(observedGeneration=1) == {"observedGeneration": 1, "phase": "Pending"}
    host = {"host": "a"}
    for fields in (
        {"endpoint": host, "endpoints": [host], "byZone": {"a": host}},
        {"id": "first", "serial": 7, "size": 2**63 - 1, "members": [{"name": "a"}]},
        {"ready": 2},
        {"total": 3},
    ):
        assert (await write(**fields)).items() >= fields.items()
    seen = Door.model_validate(await client.get(kind, "a", namespace)).status
    assert (seen.id, seen.address, seen.endpoint.port) == ("first", None, 80)

    for message, fields in {
        "has too many ready": {"ready": 4},
        "is over the most": {"total": 11},
        "cannot be changed": {"id": "second"},
        "status.address": {"address": ""},
    }.items():
        with pytest.raises(UnprocessableEntity, match=message):
            await write(**fields)
    assert await write(**dict.fromkeys(await write())) == {"phase": "Pending"}


class CrewSpec(Model):
    replicas: int = 2


class CrewStatus(Status):
    replicas: int
    selector: str


class Crew(CustomResource, group="install.reconciler.dev", version="v1", scale=True):
    spec: CrewSpec = Field(default_factory=CrewSpec)
    status: CrewStatus | None = None


def test_scale_has_a_selector_only_where_status_has_one_as_text():
    class Structured(CrewStatus):
        selector: dict[str, str]

    class Gang(CustomResource, group="install.reconciler.dev", version="v1", scale=True):
        spec: CrewSpec
        status: Structured | None = None

    class Mob(CustomResource, group="install.reconciler.dev", version="v1", scale=True):
        spec: DoorSpec

    assert scale_subresource(Crew, structural_schema(Crew))["labelSelectorPath"] == ".status.selector"
    assert "labelSelectorPath" not in scale_subresource(Gang, structural_schema(Gang))
    with pytest.raises(ConfigurationError, match="needs a field named replicas"):
        scale_subresource(Mob, structural_schema(Mob))
