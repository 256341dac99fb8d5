"""Conversion, carrying changes over, ratcheting and the certificates' steps."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, SecretStr

from reconciler import Controller, CustomResource, Model
from reconciler.api import conversion
from reconciler.api.merging import carry_over, differing, restore
from reconciler.controller import program_of
from reconciler.webhooks.certificates import Certificates, Timing, advance
from reconciler.webhooks.ratcheting import is_untouched


class Port(Model):
    name: str
    number: int = 80
    protocol: str | None = None


class NewSpec(Model):
    hosts: list[str] = Field(default_factory=list)
    ports: list[Port] = Field(default_factory=list)
    seconds: int = 60
    token: SecretStr | None = None
    labels: dict[str, str] | None = None


class OldSpec(Model):
    host: str | None = None
    ports: dict[str, int] = Field(default_factory=dict)
    minutes: int = 1
    token: SecretStr | None = None
    legacy: bool | None = None


class OldestSpec(Model):
    host: str = ""
    note: str | None = None


class Site(CustomResource, group="example.com", version="v3"):
    spec: NewSpec


class OldSite(CustomResource, group="example.com", version="v2", kind="Site"):
    spec: OldSpec


class OldestSite(CustomResource, group="example.com", version="v1", kind="Site"):
    spec: OldestSpec


def up(old):
    ports = [Port(name=name, number=number) for name, number in old.spec.ports.items()]
    return NewSpec(
        hosts=[*filter(None, [old.spec.host])], ports=ports, seconds=old.spec.minutes * 60, token=old.spec.token
    )


def down(new):
    ports = {each.name: each.number for each in new.spec.ports}
    return {
        "host": next(iter(new.spec.hosts), None),
        "ports": ports,
        "minutes": new.spec.seconds // 60,
        "token": new.spec.token,
    }


sites = Controller(Site)
sites.version(OldSite, up=up, down=down)
sites.version(
    OldestSite, up=lambda old: {"hosts": [old.spec.host]}, down=lambda new: OldestSpec(host=new.spec.hosts[0])
)
convert = program_of(sites).check().converter.convert

WORDS, NUMBERS = st.sampled_from(["", "a", "b", "c.d"]), st.integers(0, 130)
PORTS = st.lists(st.fixed_dictionaries({"name": WORDS}, optional={"number": NUMBERS, "protocol": WORDS}), max_size=3)
FIELDS = {
    "v3": {
        "hosts": st.lists(WORDS, max_size=3),
        "ports": PORTS,
        "seconds": NUMBERS,
        "labels": st.dictionaries(WORDS, WORDS),
    },
    "v2": {
        "host": WORDS,
        "ports": st.dictionaries(WORDS, NUMBERS),
        "minutes": NUMBERS,
        "token": WORDS,
        "legacy": st.booleans(),
    },
    "v1": {"host": WORDS, "note": WORDS},
}


def site(version, spec):
    return {"apiVersion": f"example.com/{version}", "kind": "Site", "metadata": {"name": "a"}, "spec": spec}


SITES = st.one_of(st.fixed_dictionaries({}, optional=f).map(lambda spec, v=v: site(v, spec)) for v, f in FIELDS.items())


@settings(max_examples=300)
@given(SITES, st.sampled_from([f"example.com/{version}" for version in FIELDS]), st.integers(1, 3))
def test_a_round_trip_through_any_version_loses_nothing(original, other, times):
    converted = original
    for _ in range(times):
        converted = convert(convert(converted, other), original["apiVersion"])
        assert converted["spec"] == original["spec"]


def test_an_edit_in_the_old_version_wins_and_keeps_what_that_version_cannot_express():
    ports = [{"name": "dns", "number": 53, "protocol": "UDP"}, {"name": "web", "number": 80}]
    new = site("v3", {"hosts": ["a", "b"], "ports": ports, "seconds": 90, "token": "s3", "labels": {"k": "v"}})
    old = convert(new, "example.com/v2")
    assert old["spec"] == {"host": "a", "ports": {"dns": 53, "web": 80}, "minutes": 1, "token": "s3"}
    old["spec"] |= {"host": "c", "ports": {"ssh": 22, "dns": 54}}
    edited = [{"name": "ssh", "number": 22}, {"name": "dns", "number": 54, "protocol": "UDP"}]
    assert convert(old)["spec"] == new["spec"] | {"hosts": ["c", "b"], "ports": edited}
    old["spec"]["minutes"] = 2
    assert convert(old)["spec"]["seconds"] == 120


def test_an_object_that_a_function_fails_on_says_so_and_comes_back_whole():
    broken = convert(site("v3", {"seconds": 5}), "example.com/v1")
    assert conversion.failure(broken) == "<lambda> cannot convert this from v3 to v1: it raised IndexError"
    assert convert(broken) == site("v3", {"seconds": 5})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(2, 3) | WORDS,
    lambda of: st.lists(of, max_size=3) | st.dictionaries(st.sampled_from(["name", "a", "b"]), of),
    max_leaves=8,
)


@given(JSON, JSON)
def test_an_unedited_view_gives_the_whole_and_an_edit_of_the_whole_is_itself(one, other):
    assert carry_over(one, one, other) == other
    assert carry_over(one, other, one) == other
    view, whole = differing(one, other)
    assert restore(view, one, whole) == other


OLD = {
    "metadata": {"labels": {"example.com/team": "a"}},
    "spec": {"maxSize": 20, "text": "a", "items": [{"name": "bad"}, {"name": "ok"}]},
}


@pytest.mark.parametrize(
    ("field", "change", "untouched"),
    [
        ("spec.maxSize", {"text": "b"}, True),
        ("spec.maxSize", {"maxSize": 21}, False),
        ("spec.max_size", {"maxSize": 21}, False),
        ("maxSize", {"maxSize": 21}, False),
        ("the size", {"text": "b"}, False),
        ("spec", {"text": "b"}, False),
        ("spec.required", {"text": "b"}, True),
        ("metadata.labels.example.com/team", {"text": "b"}, True),
        ("spec.items[0].name", {"items": [{"name": "bad", "more": 1}]}, True),
        ("spec.items[1].name", {"items": [{"name": "ok"}, {"name": "bad"}]}, True),
        ("spec.items[1].name", {"items": [{"name": "bad"}, {"name": "bad"}]}, False),
        ("spec.items[bad].name", {"items": [{"name": "worse"}]}, False),
    ],
)
def test_a_field_is_untouched_only_if_that_is_certain(field, change, untouched):
    assert is_untouched(field, OLD, OLD | {"spec": OLD["spec"] | change}) is untouched


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 20, 40]), st.sampled_from([0, 99]), st.booleans(), st.booleans()), max_size=12
    )
)
def test_after_any_step_the_served_certificate_is_trusted_and_was_so_before(rounds):
    now, timing = datetime(2030, 1, 1, tzinfo=UTC), Timing(90.0)
    current = advance(None, None, ["a"], now, timing, 0)
    for seconds, published_for, lost, renamed in rounds:
        now += timedelta(seconds=seconds)
        following = advance(None if lost else current, current, ["a", "b"][: 1 + renamed], now, timing, published_for)
        assert Certificates.read({key: value for key, value in following.data().items() if value}) == following
        assert following.serving.seconds_left(now) > 0
        if following.serving != current.serving and current.serving.seconds_left(now) > 0:
            assert published_for
            assert following.serving.authority in current.bundle
            assert current.serving.authority in following.bundle
        current = following


def test_a_secret_whose_parts_do_not_belong_together_is_not_used():
    one, other = (advance(None, None, ["a"], datetime.now(UTC), Timing(90.0), 0).data() for _ in range(2))
    for key in ("tls.key", "tls.crt", "ca.crt"):
        assert Certificates.read({k: v for k, v in (one | {key: other[key]}).items() if v}) is None
    assert Certificates.read({}) is None
