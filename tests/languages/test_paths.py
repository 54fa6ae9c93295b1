"""Paths that lead into variables."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.languages.faults import Fault, SourceError
from waypost.languages.paths import MISSING, compile_path

VARIABLES = {"a-b": {"xs": [1, {"k": None}]}, "s": "text"}


@pytest.mark.parametrize(
    ("text", "value"),
    [("a-b.xs[0]", 1), ("a-b.xs.1.k", None), ("a-b.xs.length", 2), ("a-b.xs[2]", MISSING), ("gone[0].x", MISSING)],
)
def test_a_path_reads_a_value_or_missing(text, value):
    assert compile_path(text).read(VARIABLES) == compile_path(text).read_strictly(VARIABLES) == value


def test_a_strict_read_refuses_to_index_a_non_array():
    assert compile_path("s[0]").read(VARIABLES) is MISSING
    with pytest.raises(Fault, match="not an array"):
        compile_path("s[0]").read_strictly(VARIABLES)


def test_writing_copies_and_creates_what_is_absent():
    assert compile_path("a-b.xs[1].k.z").written(VARIABLES, 5) == {"xs": [1, {"k": {"z": 5}}]}
    assert compile_path("new.xs[0]").written(VARIABLES, 5) == {"xs": [5]}
    assert VARIABLES["a-b"] == {"xs": [1, {"k": None}]}


@pytest.mark.parametrize("text", ["s.x", "a-b[0]", "a-b.xs.name", "a-b.xs.length", f"a-b.xs[{'9' * 5000}]"])
def test_an_impossible_write_is_a_mapping_error(text):
    with pytest.raises(Fault, match="MappingError"):
        compile_path(text).written(VARIABLES, 1)


@pytest.mark.parametrize("text", ["", "a..b", "a[i]", "[0]", "a[0", "{{a}}", "a" + ".a" * 101])
def test_a_malformed_path_is_refused(text):
    with pytest.raises(SourceError):
        compile_path(text)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a-b", ".xs", ".k", "[0]", "[1]", ".1", ".", "[", "s"]), max_size=5).map("".join))
def test_what_is_written_is_read_back(text):
    try:
        path = compile_path(text)
        written = path.written(VARIABLES, "new")
    except (SourceError, Fault):
        return
    assert path.read({path.head: written}) == "new"
