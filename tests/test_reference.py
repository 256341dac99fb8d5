"""The generated pages of docs/reference."""

import pytest

from tools.reference.pages import existing, generate


@pytest.fixture(scope="module")
def generated():
    return generate()


def test_the_reference_is_up_to_date(generated):
    pages, committed = generated[0], {path: path.read_text() for path in existing()}
    stale = sorted(path.name for path in pages.keys() | committed if pages.get(path) != committed.get(path))
    assert not stale, "these pages of docs/reference are out of date; run `make reference`"


def test_every_public_name_method_and_field_is_documented(generated):
    assert generated[1] == []
