import enum
import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import ConfigDict, Field, HttpUrl, SecretStr

from reconciler import Client, CustomResource, Model
from reconciler.install.crds import crd_for, install_crds
from reconciler.install.session import InstallError
from reconciler.kube.errors import UnprocessableEntity
from tests.fixtures.widgets import CRD, crd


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
