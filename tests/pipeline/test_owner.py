import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.owner import LOCAL_OWNER, Owner, OwnerKind


@pytest.mark.parametrize(
    ("stored", "owner"),
    [
        ("local", LOCAL_OWNER),
        ("user guest 1", Owner(OwnerKind.ACCOUNT, "guest 1")),
        ("key ab", Owner(OwnerKind.API_KEY, "ab")),
        ("guest ab", Owner(OwnerKind.GUEST, "ab")),
        ("guesthouse", Owner(OwnerKind.PLAIN, "guesthouse")),
        ("review ab", Owner(OwnerKind.REVIEW, "ab")),
        ("files of key ab", Owner(OwnerKind.API_KEY, "ab").api_files),
        ("inline api", Owner(OwnerKind.PLAIN, "api").inline_media),
    ],
)
def test_an_owner_is_stored_as_every_release_stored_it(stored, owner):
    assert (Owner.of(stored), str(owner)) == (owner, stored)


@given(st.sampled_from([kind.value for kind in OwnerKind]), st.text())
def test_any_name_that_a_program_chooses_is_stored_unchanged(prefix, name):
    assert str(Owner.of(prefix + name)) == prefix + name
