"""A program written against a release keeps working."""

import pytest
from support import surface


@pytest.fixture(scope="module")
def facts():
    return surface.facts()


def test_all_that_was_released_is_still_there(facts):
    released = surface.released()
    assert len(released) >= 4222, "the stored list may only grow"
    assert sorted(fact for fact in released - facts if surface.REQUIRES not in fact) == []


def test_nothing_released_requires_more_than_it_did(facts):
    released = surface.released()
    demands = [fact for fact in facts - released if surface.REQUIRES in fact]
    assert sorted(fact for fact in demands if fact.partition(surface.REQUIRES)[0] in released) == []
