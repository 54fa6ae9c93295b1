"""Suggestions for a misspelt name."""

from difflib import SequenceMatcher

import pytest

from waypost.languages.faults import suggest


@pytest.mark.parametrize(("name", "meant"), [("pakages", "packages"), ("step_12x", "step_12"), ("zzz", None)])
def test_the_closest_name_is_suggested_if_it_is_close(name, meant):
    known = [*(f"step_{n}" for n in range(250)), "package_of_others", "packages"]
    assert suggest(name, known) == (f"; did you mean '{meant}'?" if meant else "")


@pytest.mark.parametrize("length", [40, 80])
def test_few_true_comparisons_are_made_however_many_names_are_alike(monkeypatch, length):
    made = []
    monkeypatch.setattr(SequenceMatcher, "ratio", lambda matcher: made.append(matcher.a) or 0)
    suggest("a" * length, (f"{n}".rjust(length, "a") for n in range(10**9)))
    assert len(made) <= 4
