import pytest
from mirror import secrets

from reconciler import TerminalError
from reconciler.testing import render


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def secret(**metadata):
    return {"metadata": {"name": "registry", "namespace": "home", **metadata}, "data": {"token": "YQ=="}}


def test_it_is_copied_to_each_selected_namespace_but_its_own():
    source = secret(labels={"example.com/mirror": "true"}, annotations={"example.com/mirror-to": "team"})
    existing = [namespace("home", team="a"), namespace("blue", team="b"), namespace("other")]
    [copy] = render(secrets, source, existing)["copies"]
    assert (copy["metadata"], copy["data"]) == ({"name": "registry", "namespace": "blue"}, source["data"])


def test_a_secret_without_the_label_is_not_served():
    assert render(secrets, secret()) == {}


def test_the_label_alone_copies_it_nowhere():
    with pytest.raises(TerminalError, match="annotate it"):
        render(secrets, secret(labels={"example.com/mirror": "true"}))
