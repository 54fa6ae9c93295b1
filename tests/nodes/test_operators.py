"""Structured conditions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.languages.faults import Fault, SourceError
from waypost.nodes.moira.operators import compile_condition, first_that_holds

VARIABLES = {"jobs": [{"title": "dig"}], "face": "a😀", "null": None, "zero": 0}


def at(path):
    return {"contextPath": path}


def compare(left, operator, right):
    return {"operator": operator, "left": left, "right": right}


def holds(spec, variables=VARIABLES, warn=lambda message: None):
    return first_that_holds([compile_condition(spec)], variables, {"userId": "U"}, warn) == 0


@pytest.mark.parametrize(
    ("left", "operator", "right", "expected"),
    [
        (1, "eq", 1.0, True),
        (1, "eq", "1", False),
        ([True], "eq", [1], False),
        (at("gone"), "eq", None, False),
        (at("gone"), "eq", at("lost"), True),
        (at("gone"), "neq", "", True),
        (at("jobs"), "eq", [{"title": "dig"}], True),
        (at("jobs[0].title"), "eq", at("jobs.0.title"), True),
        (at("jobs[0].title"), "contains", "ig", True),
        (at("face.length"), "eq", 3, True),
        (at("userId"), "eq", "U", True),
        ("10", "gt", "9", True),
        ("b", "gt", "a", False),
        ([1, "x"], "contains", True, False),
        ([[1]], "contains", [1.0], True),
        ("12", "contains", 1, False),
    ],
)
def test_comparisons_follow_json_and_not_python(left, operator, right, expected):
    assert holds(compare(left, operator, right)) is expected


@pytest.mark.parametrize(
    ("value", "number"),
    [(None, 0), (True, 1), (" \ufeff", 0), ([], 0), ([["7"]], 7), (".5", 0.5), ("5.", 5), ("1e3", 1000), ("0x1F", 31)],
)
def test_ordering_converts_to_numbers(value, number):
    assert holds(compare(value, "gte", number)) and holds(compare(value, "lte", number))


@pytest.mark.parametrize("value", [at("gone"), {}, [1, 2], [True], "3 items", "1_0", "inf", "-0x1", "١"])
def test_ordering_a_non_number_is_false_both_ways_and_warns(value):
    warnings = []
    assert not any(holds(compare(value, name, 0), warn=warnings.append) for name in ("gte", "lt"))
    assert len(warnings) == 2


def test_exists_is_false_only_for_missing_and_null():
    found = [holds({"operator": "exists", "value": at(name)}) for name in ("gone", "null", "zero")]
    assert found == [False, False, True]


def test_junctions_stop_early_and_report_their_names():
    absent = {"operator": "not", "condition": {"operator": "exists", "value": at("a.x")}}
    condition = compile_condition({"operator": "or", "conditions": [absent, compare(at("b"), "gt", 1)]})
    assert first_that_holds([condition], {}, {}, pytest.fail) == 0
    assert (condition.names, condition.compared) == ({"a", "b"}, {"b"})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (compare(1, "contain", 1), "did you mean 'contains'"),
        ({"operator": "eq", "left": 1}, "needs 'right'"),
        ({"operator": "and", "conditions": []}, "not empty"),
        ({"operator": "or", "conditions": [compare(1, "eq", 1)] * 1000}, "1000 operators"),
        (compare(at(3), "eq", 1), "must be a string"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(spec, message):
    with pytest.raises(SourceError, match=message):
        compile_condition(spec)


def test_comparing_large_values_again_and_again_is_stopped():
    spec = {"operator": "or", "conditions": [compare(at("text"), "contains", "y")] * 100}
    with pytest.raises(Fault, match="32 MiB"):
        holds(spec, {"text": "x" * 2**20})


OPERANDS = st.sampled_from([None, True, 1, "0x" + "f" * 400, "", [], [[]], {}, at("jobs"), at("gone.x"), at("a[")])
OPERATORS = st.sampled_from(["eq", "neq", "gt", "lte", "contains", "exists", "and", "not", "?", 1])


@settings(max_examples=300)
@given(st.fixed_dictionaries({"operator": OPERATORS, "left": OPERANDS, "right": OPERANDS, "value": OPERANDS}))
def test_any_condition_is_refused_or_is_the_opposite_of_its_negation(spec):
    try:
        result = holds(spec)
    except SourceError:
        return
    assert holds({"operator": "not", "condition": spec}) is (not result)
