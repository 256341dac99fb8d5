"""What the verdict ignores, and what it does not."""

import json
import random
from dataclasses import replace

import pytest

from reconciler.testing import OutsideResource
from reconciler.testing.crash.diff import differences, duplicates
from reconciler.testing.crash.objects import is_derived
from reconciler.testing.crash.state import Key, Normalizer, Snapshot, learn_normalizer, noise_between


def snapshot(*objects, outside=()):
    return Snapshot({Key(each["kind"], "ns", each["metadata"]["name"]): each for each in objects}, outside)


def thing(name="a", kind="Thing", metadata=None, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def compare(expected, found, normalizer=None):
    normalizer = normalizer or Normalizer()
    return differences(normalizer.state(expected), normalizer.state(found))


def host(id, ended=None):
    return OutsideResource("host", id, 0, ended, {"zone": "a"})


def test_uids_times_generations_ids_and_the_order_of_conditions_are_ignored():
    def run(n):
        conditions = [{"type": name, "since": f"203{n}-01-01T00:00:00Z"} for name in ("AB" if n else "BA")]
        status = {
            "conditions": conditions,
            "observedGeneration": n,
            "note": f"on h-{n} for {n}1234567-1234-1234-1234-123456789012",
        }
        return snapshot(thing(metadata={"uid": str(n), "generation": n}, status=status), outside=[host(f"h-{n}")])

    assert compare(run(0), run(1)) == []


def test_how_a_chart_came_to_its_release_is_ignored_and_which_one_it_is_or_how_far_is_not():
    def noted(note):
        return snapshot(thing(status={"journal": {"notes": {"kubernetes": [f"release shop {note} -"]}}}))

    upgraded = noted("2 3 0 upgrade/upgrade c/v2 -/v1")
    assert compare(upgraded, noted("1 3 0 install/install c/v2 -/-")) == []
    assert compare(upgraded, noted("1 3 0 install/install c/v1 -/-"))
    assert compare(upgraded, noted("2 2 0 upgrade/upgrade c/v2 -/v1"))


def test_the_sizes_that_a_pool_has_grown_through_are_ignored_and_its_zones_are_not():
    def noted(*notes):
        return snapshot(thing(status={"journal": {"notes": {"aws": list(notes)}}}))

    grown = noted("at-size 1 a 1", "at-size 2 a 2", "zone a 2")
    assert compare(grown, noted("at-size 2 a 2", "zone a 2")) == []
    assert compare(grown, noted("at-size 2 a 2", "zone b 2"))


def test_the_engines_finalizer_is_ignored_only_together_with_the_kinds_in_the_journal():
    def owner(kinds, *finalizers, **metadata):
        annotations = {"reconciler.dev/journal": json.dumps({"kinds": {"kubernetes": kinds}})}
        return snapshot(thing(metadata={"annotations": annotations, "finalizers": list(finalizers), **metadata}))

    def differs(usual, found):
        return bool(compare(usual, found.with_finalizers_of(usual)))

    ours, few, more = "reconciler.dev/teardown", ["v1/ConfigMap"], ["v1/ConfigMap", "v1/Secret"]
    assert not differs(owner(more, ours, "other"), owner(few, "other"))
    assert not differs(owner(few), owner(more, ours))
    assert differs(owner(more, ours), owner(more))
    assert differs(owner(more, ours, "other"), owner(few))
    assert differs(owner(few, "other", deletionTimestamp="t"), owner(more, ours, "other", deletionTimestamp="t"))


def test_an_owner_with_no_journal_may_lack_the_finalizer_only_if_it_has_no_child():
    journal = {"reconciler.dev/journal": json.dumps({"kinds": {"kubernetes": ["v1/Secret"]}})}
    usual = thing(metadata={"uid": "u-1", "annotations": journal, "finalizers": ["reconciler.dev/teardown"]})
    bare = thing(metadata={"uid": "u-1"})

    def differs(parent):
        other = thing("other", metadata={"uid": "u-2", "ownerReferences": [{"uid": parent}]})
        return bool(compare(snapshot(usual, other), snapshot(bare, other).with_finalizers_of(snapshot(usual, other))))

    assert not differs("u-3")
    assert differs("u-1")


def test_a_stale_observed_generation_a_stuck_finalizer_and_a_missing_object_are_not():
    expected = snapshot(thing(metadata={"generation": 2}, status={"observedGeneration": 2}), thing("b"))
    stuck = thing("c", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["example.com/x"]})
    found = snapshot(thing(metadata={"generation": 2}, status={"observedGeneration": 1}), stuck)
    assert compare(expected, found) == [
        "missing: Thing ns/b",
        "stuck: Thing ns/c is being deleted, and is held by the finalizer example.com/x",
        'different: Thing ns/a: status.observedGeneration is "stale", and "current" undisturbed',
    ]


def test_a_pattern_covers_its_path_what_is_beneath_it_and_only_its_kind():
    def run(n):
        return snapshot(
            thing(status={"seen": [n], "seenBy": n}), thing(kind="Other", status={"seen": n}), thing(str(n), "Noise")
        )

    lines = compare(run(0), run(1), Normalizer(["thing:status.seen", "Noise:*"]))
    assert [line.split()[1:4:2] for line in lines] == [["Other", "status.seen"], ["Thing", "status.seenBy"]]


def test_names_that_a_controller_makes_up_are_learned_and_still_counted():
    def run(*names):
        return snapshot(thing("fixed"), *map(thing, names))

    normalizer = learn_normalizer([], [run("x-1")], [run("x-2")])
    assert compare(run("x-1"), run("x-3"), normalizer) == []
    assert compare(run("x-1"), run("x-3", "x-4"), normalizer) == ["leaked: Thing ns/*"]


def test_a_field_that_varies_may_have_any_value_but_must_have_one():
    one, other, third = (snapshot(thing(data={"password": value})) for value in "abc")
    normalizer = learn_normalizer([], [one], [other])
    assert compare(one, third, normalizer) == []
    assert compare(one, snapshot(thing()), normalizer) == [
        'different: Thing ns/a: data.password is absent, and "<any>" undisturbed'
    ]


def test_only_what_kubernetes_makes_is_derived():
    owned = {"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "controller": True}]}}
    by = lambda manager: {"metadata": {"managedFields": [{"manager": manager}]}}  # noqa: E731
    objects = [
        ("Pod", owned),
        ("Secret", owned),
        ("Endpoints", by("kube-controller-manager")),
        ("Endpoints", by("ours")),
    ]
    assert [is_derived(Key(kind, "ns", "a"), obj) for kind, obj in objects] == [True, False, True, False]


def test_a_secrets_values_are_not_shown():
    [line] = compare(*(snapshot(thing(kind="Secret", data={"key": value})) for value in ("b25l", "dHdv")))
    assert line == "different: Secret ns/a: data.key is a secret value, and a secret value undisturbed"


def test_a_duplicate_counts_after_it_has_been_removed():
    found = snapshot(outside=[host("h-1"), host("h-2", ended=5)])
    assert compare(snapshot(outside=[host("h-0")]), found) == []
    assert duplicates(snapshot(outside=[host("h-0")]).created, found) == [
        "duplicated: 2 of kind host were created, and 1 undisturbed: h-1, h-2 (since removed)"
    ]


def test_a_machine_in_another_account_or_zone_is_not_the_same_machine():
    usual, place = snapshot(outside=[host("h-0")]), "111122223333/eu-west-1"
    elsewhere = replace(host("h-1"), place=place)
    assert compare(usual, snapshot(outside=[elsewhere])) == [
        "missing: a host (zone a)",
        f"leaked: a host in {place} (zone a)",
    ]
    assert duplicates(usual.created, snapshot(outside=[replace(elsewhere, ended=5)])) == [
        f"duplicated: 1 of kind host were created in {place}, and 0 undisturbed: h-1 (since removed)"
    ]
    assert compare(usual, snapshot(outside=[replace(host("h-1"), attributes={"zone": "b"})])) == [
        'different: a host (zone b): zone is "b", and "a" undisturbed'
    ]


def listing(*items):
    return snapshot(thing(status={"zones": list(items)}))


def test_a_list_that_varies_only_in_order_must_keep_its_items():
    normalizer = learn_normalizer([], [listing(*"abc")], [listing(*"bac")])
    assert compare(listing(*"abc"), listing(*"cab"), normalizer) == []
    assert compare(listing(*"abc"), listing(*"xbc"), normalizer) == [
        'different: Thing ns/a: status.zones[*] is ["b", "c", "x"], and ["a", "b", "c"] undisturbed'
    ]


@pytest.mark.parametrize("seed", range(20))
def test_shuffled_items_of_any_shape_match_until_one_is_changed_lost_or_doubled(seed):
    rng = random.Random(seed)

    def items():
        made = [{"name": name, "ports": rng.sample([80, 443, None], 3), "nonce": rng.random()} for name in "abcde"]
        made[0]["primary"] = True
        return made

    first, third = items(), rng.sample(items(), 5)
    normalizer = learn_normalizer([], [listing(*first)], [listing(*reversed(items()))])
    # What two runs agreed on by chance, a later one shows.
    later = noise_between(normalizer.state(listing(*first)), normalizer.state(listing(*third)))
    normalizer = replace(normalizer, varying=normalizer.varying | later)
    assert compare(listing(*first), listing(*third), normalizer) == []
    head, *rest = third
    for wrong in ([head | {"name": "x"}, *rest], [head | {"ports": [80, 443, 8]}, *rest], rest, [head, *third]):
        assert compare(listing(*first), listing(*wrong), normalizer)


def test_a_reordered_list_with_random_items_in_another_step_keeps_only_its_length():
    first, second = ([listing(*"ab"), listing("a", "r1")], [listing(*"ba"), listing("r2", "a")])
    normalizer = learn_normalizer([], first, second)
    assert compare(first[1], listing("r3", "a"), normalizer) == []
    assert compare(first[1], listing("a"), normalizer)
    assert compare(first[1], listing("a"), learn_normalizer([], first, [second[0], listing("a")]))


def test_an_order_that_never_varied_is_judged():
    normalizer = learn_normalizer([], [listing(*"ab")], [listing(*"ab")])
    assert len(compare(listing(*"ab"), listing(*"ba"), normalizer)) == 2


@pytest.mark.parametrize(
    ("kind", "healthy", "stuck", "stuck_after_two_revisions"),
    [
        ("Deployment", {"replicas": 1}, {"unavailableReplicas": 1}, {"unavailableReplicas": 2, "replicas": 2}),
        ("DaemonSet", {}, {"numberUnavailable": 1, "updatedNumberScheduled": 1}, {"numberUnavailable": 1}),
        ("StatefulSet", {"availableReplicas": 1}, {"currentRevision": "b"}, {"currentRevision": "a"}),
    ],
)
def test_a_stuck_rollout_is_judged_by_its_spec_and_by_being_stuck(kind, healthy, stuck, stuck_after_two_revisions):
    def run(status, image="b", group="apps"):
        obj = thing(kind=kind, spec={"replicas": 1, "image": image}, status=status)
        return Snapshot({Key(f"{kind}.{group}", "ns", "a"): obj}, ())

    assert compare(run(stuck), run(stuck_after_two_revisions)) == []
    assert compare(run(stuck), run(stuck, image="a"))
    assert 'status is "some Pods are unavailable"' in compare(run(healthy), run(stuck))[0]
    assert compare(run(stuck, group="example.com"), run(stuck_after_two_revisions, group="example.com"))


def test_a_change_is_named_by_its_paths_less_times_and_ignored_fields():
    def version(n, **fields):
        metadata = {"labels": {"n": str(n)}, "resourceVersion": str(n), "managedFields": [{"manager": str(n)}]}
        return thing(metadata=metadata, spec={"same": 1}, status={"at": f"203{n}-01-01T00:00:00Z", "n": n}, **fields)

    old, new = version(0, dropped={"a": 1}), version(1, added=[2])
    paths = Normalizer(["status.n"]).changed_paths(Key("Thing", "ns", "a"), old, new)
    assert paths == ["added[0]", "dropped.a", "metadata.labels.n"]
    assert old == version(0, dropped={"a": 1})


def pods(*names, **metadata):
    made = {Key("Pod", "ns", name): thing(name, "Pod", {"generateName": "web-"} | metadata) for name in names}
    return Snapshot({}, (), made)


def test_a_derived_object_is_compared_only_while_a_finalizer_holds_it():
    held, deleted = {"finalizers": ["example.com/a"]}, {"deletionTimestamp": "2030-01-01T00:00:00Z"}
    assert compare(pods(), pods("web-0", **held)) == compare(pods(), pods("web-0", **deleted)) == []
    assert compare(pods("web-x7k2p", **held, **deleted), pods("web-b4zzq", **held, **deleted)) == []
    assert compare(pods(), pods("web-0", **held, **deleted)) == [
        "stuck: Pod ns/web-0 is being deleted, and is held by the finalizer example.com/a"
    ]


def test_a_write_to_a_pod_is_known_without_a_random_suffix_but_with_an_ordinal():
    assert Normalizer().names_in_writes(pods("web-x7k2p", "web-0")) == {"web-x7k2p": "web-*"}
