"""A secret is masked however the message around it has quoted it."""

import base64
import json

import pytest

from reconciler.kube.redaction import Redactor

# The value, and how a server or a library writes it.
QUOTED = [
    ('Zebra"ü12345', r"Zebra\"ü12345"),
    ("Zebra&12345", r"Zebra\u002612345"),
    ('Hunter2 "Zebra"<&>ü', r"Hunter2 \"Zebra\"\u003c\u0026\u003eü"),
    ('it\'s "Zebra"\x01', r"it's \"Zebra\"\x01"),
    ("Zebra/12 345@", "Zebra%2F12%20345%40"),
    ("Zebra/12 345@", "Zebra%2F12+345%40"),
    ("Zebra+K7/b=", "Zebra%2BK7/b%3D"),
    ("Zebra+K7/b=@ :", "Zebra%2BK7/b%3D@+:"),
]


@pytest.mark.parametrize("again", [str, repr, json.dumps])
@pytest.mark.parametrize(("value", "written"), QUOTED)
def test_a_quoted_secret_is_masked(value, written, again):
    redactor = Redactor()
    redactor.conceal(value)
    masked = redactor.mask(again(f'Invalid value: "{written}"'))
    assert "***" in masked
    assert "Zebra" not in masked


@pytest.mark.parametrize("user", ["u", "use", "users!"])
def test_a_secret_is_masked_in_basic_credentials(user):
    redactor = Redactor()
    redactor.conceal(password := "correct-horse-battery")
    masked = redactor.mask(base64.b64encode(f"{user}:{password}".encode()).decode())
    assert masked == "***"


def test_a_repeated_message_is_masked_by_what_has_been_concealed_since():
    redactor = Redactor()
    redactor.conceal("first")
    assert [redactor.mask("first second") for _ in range(2)] == ["*** second"] * 2
    redactor.conceal("second")
    assert redactor.mask("first second") == "*** ***"
