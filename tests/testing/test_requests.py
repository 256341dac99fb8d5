import pytest
from yarl import URL

from reconciler.testing.proxy.requests import RawRequest, describe_kubernetes


def describe(line, body=b"", content_type="application/json"):
    method, target = line.split()
    return describe_kubernetes(RawRequest(method, URL(target).path, dict(URL(target).query), content_type, body))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /version", ("get", "", "", "", "", "")),
        ("GET /apis", ("get", "", "", "", "", "")),
        ("GET /apis/apps/v1", ("get", "apps", "", "", "", "")),
        ("GET /api/v1/namespaces", ("list", "", "namespaces", "", "", "")),
        ("GET /api/v1/namespaces/a", ("get", "", "namespaces", "", "", "a")),
        ("PUT /api/v1/namespaces/a/finalize", ("update", "", "namespaces", "finalize", "", "a")),
        ("GET /api/v1/namespaces/a/pods?watch=false", ("list", "", "pods", "", "a", "")),
        ("GET /api/v1/pods?watch=1", ("watch", "", "pods", "", "", "")),
        ("PATCH /api/v1/nodes/n/status", ("patch", "", "nodes", "status", "", "n")),
        ("PUT /apis/apps/v1/namespaces/a/deployments/d/scale", ("update", "apps", "deployments", "scale", "a", "d")),
        ("DELETE /api/v1/namespaces/a/pods", ("delete", "", "pods", "", "a", "")),
    ],
)
def test_a_path_is_read_into_its_parts(line, expected):
    found = describe(line)
    assert (found.verb, found.group, found.resource, found.subresource, found.namespace, found.name) == expected


def test_an_apply_is_told_from_a_patch():
    assert describe("PATCH /api/v1/nodes/n", content_type="application/apply-patch+yaml").verb == "apply"


@pytest.mark.parametrize(("body", "name"), [(b'{"metadata": {"name": "n"}}', "n"), (b"[]", ""), (b"k8s\0\xff", "")])
def test_a_create_is_named_from_its_body_where_that_is_json(body, name):
    assert describe("POST /api/v1/nodes", body).name == name


@pytest.mark.parametrize(
    ("line", "body", "is_write"),
    [
        ("GET /api/v1/nodes", b"", False),
        ("POST /api/v1/nodes", b"{}", True),
        ("POST /api/v1/nodes?dryRun=All", b"{}", False),
        ("DELETE /api/v1/nodes/n", b"{}", True),
        ("DELETE /api/v1/nodes/n?dryRun=All", b"", False),
        ("DELETE /api/v1/nodes/n", b'{"dryRun": ["All"]}', False),
        ("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", b"{}", False),
    ],
)
def test_dry_runs_and_reviews_are_not_writes(line, body, is_write):
    assert describe(line, body).is_write is is_write
