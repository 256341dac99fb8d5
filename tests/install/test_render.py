import json
import re
from typing import Annotated

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from controllers.main import operator
from controllers.nodepool.flags import install_flags
from reconciler import InstallOptions, Rule, read_manifests, to_yaml
from reconciler.install.carry_over import carry_over, container_of
from reconciler.install.guard import guarded
from reconciler.install.options import Carry, Installation
from reconciler.install.rbac import allows, policy_rules
from reconciler.kube.files import FileError
from tests.install.sites import crd, sites

THINGS = crd("things.example.com")


@pytest.fixture
def render(tmp_path):
    def run(*arguments, of=operator):
        result = CliRunner().invoke(of.cli, ["install", "render", *map(str, arguments)], standalone_mode=False)
        if result.exception:
            raise result.exception
        (tmp_path / "rendered.yaml").write_text(result.stdout)
        return read_manifests(tmp_path / "rendered.yaml")

    return run


def one(kind, manifests):
    (found,) = (each for each in manifests if each["kind"] == kind)
    return found


def pod(manifests):
    return one("Deployment", manifests)["spec"]["template"]


def test_all_is_the_crds_and_then_the_resources(render):
    crds, resources = render("--outputs=crds"), render("--outputs=resources")
    assert {each["kind"] for each in crds} == {"CustomResourceDefinition"}
    assert "CustomResourceDefinition" not in {each["kind"] for each in resources}
    assert render() == render("--outputs=all") == [*crds, *resources]


def test_the_flags_reach_the_manifests(render):
    role = "arn:aws:iam::123456789012:role/path/operator"
    flags = ["--namespace=on", "--image=example.com/a:1", "--replicas=3", "--aws-region=eu-west-1"]
    manifests = render(*flags, "--cluster-id=$(HOME): #1", f"--aws-role-arn={role}")
    (container,) = pod(manifests)["spec"]["containers"]
    assert "reconciler-system" not in json.dumps(manifests)
    assert one("Namespace", manifests)["metadata"]["name"] == "on"
    assert (container["image"], one("Deployment", manifests)["spec"]["replicas"]) == ("example.com/a:1", 3)
    assert container["args"][-2:] == ["--aws-region=eu-west-1", "--cluster-id=$$(HOME): #1"]
    assert one("ServiceAccount", manifests)["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": role}


def test_another_aws_role_replaces_the_pods(render):
    first, second = (pod(render(f"--aws-role-arn=arn:aws:iam::123456789012:role/{name}")) for name in "ab")
    assert first != second


def test_an_operator_adds_flags_of_its_own(render):
    own = sites("own")

    @own.install_options
    def zone(zone: Annotated[str, typer.Option()] = "a") -> InstallOptions:
        return InstallOptions(env={"ZONE": zone})

    own.install_options(lambda: InstallOptions(args=["--workers=2"], env={"FIXED": "1"}))
    (container,) = pod(render("--zone=b", of=own))["spec"]["containers"]
    assert container["env"] == [{"name": "ZONE", "value": "b"}, {"name": "FIXED", "value": "1"}]
    assert container["args"][-1] == "--workers=2"


@pytest.mark.parametrize(
    "flag",
    [
        *("--namespace=", "--namespace=A/b", "--image=", "--image=a b", "--replicas=0", "--crds=", "--outputs="),
        *("--aws-region=", "--aws-region=us-east-1a", "--aws-role-arn=operator", "--cluster-id="),
    ],
)
def test_a_bad_value_is_refused_by_the_name_of_its_flag(render, flag):
    with pytest.raises(typer.BadParameter) as raised:
        render(flag)
    assert flag.partition("=")[0] in raised.value.format_message()


@pytest.mark.parametrize("suffix", ["", ".", "*.example.com"])
def test_a_suffix_that_is_no_name_is_refused_since_a_hand_over_is_for_ever(suffix):
    result = CliRunner().invoke(operator.cli, ["install", f"--unmanaged-crd-suffix={suffix}"], standalone_mode=False)
    assert "is not the end of a CRD's name" in str(result.exception)


def test_the_installer_role_writes_only_to_named_objects(render):
    (role,) = render("--installer-rbac")
    assert all(rule.get("resourceNames") or rule["verbs"] == ["list"] for rule in role["rules"])
    (for_crds,) = render("--installer-rbac", "--outputs=crds")
    *named, listed = for_crds["rules"]
    assert [rule["resources"] for rule in named] == [
        ["customresourcedefinitions"],
        ["clusterapis"],
        ["validatingadmissionpolicies"],
        ["validatingadmissionpolicybindings"],
        ["clusterrolebindings"],
    ]
    assert (listed["resources"], listed["verbs"]) == (
        ["awsaccounts", "blueprintrevisions", "blueprints", "controlplanes", "nodepools"],
        ["list"],
    )


GROUPS, RESOURCES, VERBS = ["", "apps"], ["as", "bs", "bs/status"], ["get", "list", "delete", "bind"]


@given(st.lists(st.builds(Rule, *map(st.sampled_from, (GROUPS, RESOURCES)), st.lists(st.sampled_from(VERBS)))))
def test_merged_rules_grant_exactly_what_was_asked_for_in_any_order(rules):
    merged = policy_rules(rules)
    granted = {(g, r, verb) for g in GROUPS for r in RESOURCES for verb in VERBS if allows(merged, g, r, verb)}
    assert granted == {(rule.group, rule.resource, verb) for rule in rules for verb in rule.verbs}
    assert merged == policy_rules(reversed(rules))


def test_further_crds_are_read_from_files_and_folders_as_people_save_them(render, tmp_path):
    others = [crd(f"{plural}.example.com") for plural in ("as", "bs")]
    server_made = {"uid": "1", "resourceVersion": "2", "creationTimestamp": None, "managedFields": [{}]}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    exported = THINGS | {"metadata": THINGS["metadata"] | server_made | {"annotations": annotations}, "status": {}}
    folder = tmp_path / "crds"
    folder.mkdir()
    (folder / "a.yml").write_bytes(
        f"# note\n---\n---\n{to_yaml(others)}---\n".replace("\n", "\r\n").encode("utf-8-sig")
    )
    (folder / "b.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [exported]}))
    (tmp_path / "again.yaml").write_text(to_yaml([THINGS, *render("--outputs=crds")]))
    assert render("--outputs=crds", "--crds", folder, "--crds", tmp_path / "again.yaml")[5:] == [
        guarded(each, "reconciler") for each in (*others, THINGS)
    ]


def test_a_further_crd_is_marked_to_stay_and_keeps_its_own_annotations(render, tmp_path):
    own = {"argocd.argoproj.io/sync-options": "Replace=true, Prune=confirm", "a": "b"}
    (tmp_path / "a.yaml").write_text(to_yaml([THINGS | {"metadata": THINGS["metadata"] | {"annotations": own}}]))
    first, *_, further = render("--outputs=crds", "--crds", tmp_path / "a.yaml")
    assert further["metadata"]["annotations"] == first["metadata"]["annotations"] | {
        "argocd.argoproj.io/sync-options": "Replace=true,Prune=false,Delete=false",
        "a": "b",
    }


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}, "and found v1/ConfigMap 'a'"),
        (THINGS | {"apiVersion": "apiextensions.k8s.io/v1beta1"}, "and found apiextensions.k8s.io/v1beta1/"),
        (crd("things.example.com", scope="Cluster"), "CRD things.example.com differs from the one at "),
        (crd("nodepools.reconciler.dev"), "differs from the operator's own"),
        (crd("../a.example.com"), "cannot name a CRD"),
        (THINGS | {"spec": None}, "has no spec"),
        (THINGS | {"versions": []}, "unknown field 'versions'"),
        (THINGS | {"metadata": {"name": "as.example.com", "labels": {"a": 1}}}, "metadata.labels must map"),
    ],
    ids=range(8),
)
def test_a_document_that_is_no_usable_crd_is_named_with_its_line(render, tmp_path, second, message):
    (tmp_path / "a.yaml").write_text(f"{json.dumps(THINGS)}\n{json.dumps(second)}")
    with pytest.raises(FileError, match=rf"a\.yaml:2: .*{re.escape(message)}"):
        render("--crds", tmp_path / "a.yaml")


def test_a_path_without_any_crd_is_an_error(render, tmp_path):
    with pytest.raises(FileError, match="there is no CRD in it"):
        render("--crds", tmp_path)


@pytest.mark.parametrize(
    ("drop", "gone"),
    [("aws-role-arn", "role-arn"), ("--max-hosts", "max-hosts"), ("env-from-secret", "keys"), ("keys", "keys")],
)
def test_a_setting_is_dropped_by_the_flag_that_gave_it_and_the_others_stay(render, drop, gone):
    def pair(manifests):
        return one("ServiceAccount", manifests), one("Deployment", manifests)

    ranges = [f"--allow-kubeconfig-address=127.0.0.{each}" for each in (1, 2)]
    live = pair(render("--aws-role-arn=arn:aws:iam::123456789012:role/a", "--env-from-secret=keys", *ranges))
    fields = {"f:metadata": {"f:annotations": {"f:eks.amazonaws.com/role-arn": {}}}}
    live[0]["metadata"]["managedFields"] = [{"manager": "installer", "fieldsV1": fields}]
    container_of(live[1])["args"] += ["--max-hosts", "3"]
    wanted = Installation(
        operator=operator,
        crds=[],
        namespace="a",
        image="i",
        replicas=2,
        options=install_flags(),
        carry=Carry(drop=[drop]),
    )
    carried = carry_over(wanted, pair(render()), live, "installer")
    text = json.dumps([carried.account, carried.deployment])
    assert [each for each in ("role-arn", "max-hosts", "keys", *ranges) if each not in text] == [gone]
    assert (container_of(carried.deployment)["args"][-2:] == ["--max-hosts", "3"]) == (gone != "max-hosts")
