import base64

import pytest

from reconciler.kube.redaction import Redactor
from reconciler.preview.differences import Difference, masked, masked_differences
from reconciler.preview.old_values import lines_of, without_unexplained
from tests.fixtures.widgets import config_map


@pytest.fixture
def mask():
    redactor = Redactor()
    redactor.conceal("p@ss w0rd")
    return redactor.mask


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        *((f"Basic {encoded(f'{user}:p@ss w0rd!')}", "Basic ***") for user in ("a", "abc")),
        (f"Basic {encoded('ab:p@ss w0rd!')}", f"Basic {encoded('ab:')}***{encoded('!')}"),
        (f"https://example.com/x/{encoded('a:p@ss w0rd')}", "https://example.***"),
        ("db://app:p%40ss%20w0rd@db", "db://app:***@db"),
        ("?password=p%40ss+w0rd&x=1", "?password=***&x=1"),
        (f"Basic {encoded('nothing secret')} 100%", f"Basic {encoded('nothing secret')} 100%"),
    ],
)
def test_a_secret_is_masked_inside_encoded_text(mask, text, shown):
    assert masked(config_map("a", text=text), mask)["data"] == {"text": shown}


def test_a_secret_is_masked_in_a_key(mask):
    after = config_map("a", **{"user-p@ss w0rd": "yes"})
    assert masked(after, mask)["data"] == {"user-***": "yes"}
    assert [each.path for each in masked_differences(config_map("a"), after, mask)] == ["data.key", 'data["user-***"]']


@pytest.mark.parametrize(
    ("path", "before", "after", "shown"),
    [
        ("data.url", "db://app:old.pass@db/shop", "db://app:***@db/shop", "db://app:***@db/shop"),
        ("data.url", "token-one", "token-two", "token-***"),
        ("data.url", "***-1", "***", "***"),
        ("data.pin", "123456", "none", "***"),
        ("data.pin", "123", "***", "***"),
        ("data.image", "old-secret", "none", "***"),
        ("data.file", "a = 1\nBEGIN\nMIIB\nEND\nb = old", "a = 1\nb = new", "a = 1\n***\nb = ***"),
        ("spec.image", "old-secret/app", "***/app", "***/app"),
        ("spec.env[name=A]", {"name": "A", "value": "old"}, None, {"name": "A", "value": "***"}),
        ("spec.user.name", "old-secret", "none", "***"),
        ("spec.args", ["--token", "old"], None, ["***", "***"]),
        ("spec.image", "example.com/app:stable", "example.com/other:next", "example.com/app:stable"),
        ("data.version", "app 1.9.6", "app 1.13.3", "app 1.9.6"),
        ("data.debug", "true", "false", "true"),
        ("data.flags", "--a", "--a --b", "--a"),
        ("spec.replicas", 2, 3, 2),
    ],
)
def test_old_text_is_shown_only_as_far_as_it_is_known_to_be_no_secret(path, before, after, shown):
    difference = Difference(path, before, after)
    assert without_unexplained(difference, set(lines_of(after))) == Difference(path, shown, after)
