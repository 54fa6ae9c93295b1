"""Declared types: what they accept, what they refuse, and how they say so."""

import pytest

from waypost.languages.faults import SourceError
from waypost.languages.types import Types

TYPES = Types({"Id": "Count", "Count": "int", "Tree": {"value": "Id", "children?": "list<Tree>"}, "Free": "any"})


@pytest.mark.parametrize(
    ("declaration", "fitting", "unfitting"),
    [
        ("int", [1], [1.0, True, None, "1"]),
        ("float", [1, 1.5], [False]),
        ("number", [1, 1.5], [True]),
        ("str", [""], [1]),
        ("bool|null", [False, None], [0]),
        ("Id?", [1, None], ["a"]),
        (" list < int | string ? > ", [[], [1, "a", None]], [None, [1.5], {}]),
        ("list<int>|list<string>", [[1], ["a"]], [[1, "a"]]),
        ("map<list<any>>", [{"a": [None]}], [{"a": 1}, []]),
        ({"a": "int", "b?": "int"}, [{"a": 1}, {"a": 1, "c": 1}], [{}, {"a": 1, "b": None}]),
        ({"fields": {"a?": "int"}, "strict": True}, [{}, {"a": 1}], [{"b": 1}]),
    ],
)
def test_a_type_accepts_exactly_its_values(declaration, fitting, unfitting):
    declared = TYPES.compile(declaration)
    assert [value for value in fitting + unfitting if declared.violation(value, "v") is None] == fitting


@pytest.mark.parametrize(
    ("declaration", "value", "message"),
    [
        ("list<int>?", [1, True], "vars.v[1] must be int, not true"),
        ("Tree", {"value": 1, "children": [{"value": "a"}]}, 'vars.v.children[0].value must be Id, not "a"'),
        ("Tree", {}, "vars.v.value is required but missing"),
        ("map<int>", {"a b": []}, "vars.v['a b'] must be int, not a list"),
        ({"fields": {}, "strict": True}, {"z": 1}, "vars.v.z is not a field of this strict structure"),
    ],
)
def test_a_violation_cites_the_full_path(declaration, value, message):
    assert TYPES.compile(declaration).violation(value, "vars.v") == message


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("list<Widget>", "unknown type 'Widget'"),
        ("strng", "did you mean 'string'"),
        ("object", "map<any>"),
        ("", "found the end"),
        ("int|", "found the end"),
        ("list<int", "expected '>'"),
        ("int int", "expected the end"),
        ("list<" * 5000, "nested"),
        (3, "not 3"),
        ({"я": "int"}, "ASCII"),
        ({"a": "int", "a?": "int"}, "twice"),
        ({"fields": "string"}, "'fields'"),
        ({"fields": {}, "strict": 1}, "'strict'"),
        ({"fields": {}, "other": "int"}, "'other'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_declaration_is_refused_with_its_cause(declaration, cause):
    with pytest.raises(SourceError, match=cause):
        TYPES.compile(declaration)


def test_problems_are_reported_once_for_each_name():
    types = Types({"A": "A", "B": "C|int", "C": "B?", "D": "Nope", "E": "D", "F": "list<F>", "1x": "int"})
    assert sorted(name for name, _ in types.problems) == ["1x", "A", "B", "C", "D"]
    assert types.compile("A").violation(1, "v") is None
    assert TYPES.problems == []


def test_a_long_chain_of_aliases_needs_no_stack():
    types = Types({f"T{n}": f"T{n + 1}" for n in range(5000)} | {"T5000": "list<int>"})
    assert types.compile("T0").violation([1, "a"], "v") == 'v[1] must be int, not "a"'


def test_unions_of_recursive_types_are_not_tried_exponentially():
    declared = Types({"A": "list<A>|list<B>", "B": "list<B>|list<A>"}).compile("A")
    value = 1
    for _ in range(90):
        value = [value]
    assert declared.violation(value, "v").startswith("v" + "[0]" * 90 + " must be")
    for _ in range(5000):
        value = [value]
    assert "nested" in declared.violation(value, "v")


def test_the_text_is_as_written_without_stray_spaces():
    assert TYPES.compile(" list< Id | str > ? ").text == "list<Id|str>?"
    assert TYPES.compile({"fields": {"a?": {"b": "int"}}, "strict": True}).text == "strict {a?: {b: int}}"


def test_any_is_recognised_through_an_alias():
    assert [TYPES.compile(text).is_any for text in ("any", "Free", "list<any>")] == [True, True, False]


@pytest.mark.parametrize(
    ("declaration", "kinds"),
    [
        ("Id", "any number int"),
        ("float", "any number int"),
        ("string|list<int>", "any string list"),
        ("Tree", "any object"),
        ("bool?", "any string number int bool list object"),
    ],
)
def test_the_static_check_asks_only_whether_kinds_can_overlap(declaration, kinds):
    every = ["any", "string", "number", "int", "bool", "list", "object"]
    assert " ".join(filter(TYPES.compile(declaration).overlaps, every)) == kinds
