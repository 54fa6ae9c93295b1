"""JSON Schemas, and the violations that an answer is told."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.languages.faults import SourceError
from waypost.languages.schemas import compile_answer_schema, compile_schema

SELF = {"$ref": "#"}


def paths(schema, value):
    return [violation.path for violation in schema.violations(value)]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, 3.0, True),
        ({"type": "string", "nullable": True, "format": "email"}, None, 3),
        ({"type": "string", "format": "email", "contentMediaType": "application/json"}, "{", None),
        ({"maxLength": 1}, "😀", "ab"),
        ({"pattern": r"^\d+$"}, "1", "١"),
        ({"pattern": r"^\w+$"}, "a", "a\n"),
        ({"pattern": "^(a+)+$"}, "aa", "a" * 5000 + "!"),
        ({"pattern": r"^(?!.*\.\.)(?=.*[)|]).+$"}, "a|b", "a|.."),
        ({"pattern": r"^\./(?!.*\.\.)[a-z./]+$"}, "./a.b", "./a/../b"),
        ({"pattern": r"^(?!\s*$)"}, 5, " "),
        ({"$defs": {"a/b": {"minimum": 1}}, "$ref": "#/$defs/a~1b", "maximum": 2}, 1, 3),
        ({"type": "object", "properties": {"l": SELF, "r": SELF}}, {"l": {"r": {}}}, {"l": {"r": 1}}),
        ({"anyOf": [{"type": "array", "items": SELF}, {"type": "object", "additionalProperties": SELF}]}, [{}], [1]),
        ({"properties": {"$ref": {"const": {"$ref": "x"}}}}, {"$ref": {"$ref": "x"}}, {"$ref": 1}),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
    ],
)
def test_a_schema_tells_good_from_bad(schema, good, bad):
    assert compile_schema(schema).violations(good) == []
    assert compile_schema(schema).violations(bad)


def doubling(levels):
    table = {f"d{i}": {"allOf": [{"$ref": f"#/definitions/d{i + 1}"}] * 2} for i in range(levels)}
    return {"definitions": table | {f"d{levels}": {}}, "$ref": "#/definitions/d0"}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (
            {"properties": {"a": {"minLenght": 1}}},
            "/properties/a: unknown keyword 'minLenght'; did you mean 'minLength'",
        ),
        ({"type": "strng"}, "did you mean 'string'"),
        ({"items": {"xOrderedUniqueReferences": {}}}, "'xOrderedUniqueReferences' is not supported"),
        ({"minLength": -1}, "invalid 'minLength'"),
        ({"$ref": "other.json"}, "must point into this schema"),
        ({"$ref": "#/definitions/a"}, "points at nothing"),
        ({"not": SELF}, "leads back to itself"),
        ({"anyOf": [{"items": SELF}, {"items": SELF}]}, "more than 1000 subschemas"),
        (doubling(40), "more than 1000 subschemas"),
        (doubling(400), "500 levels"),
        ({"pattern": r"(a)\1"}, "linear time"),
        ({"pattern": "^(?=a)b|c"}, "linear time"),
        ({"pattern": "^a*(?!b)"}, "linear time"),
        ({"pattern": "^(?=a"}, "linear time"),
        ({"pattern": "("}, "linear time"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, message):
    with pytest.raises(SourceError, match=re.escape(message)):
        compile_schema(schema)


@pytest.mark.parametrize("schema", [{"pattern": "a[ab]{2000}c"}, {"anyOf": [{"minLength": n} for n in range(900)]}])
def test_a_costly_schema_refuses_a_large_value_unchecked(schema):
    assert "too large" in compile_schema(schema).violations("a" * 500_000)[0].message


def test_violations_are_few_and_short_however_bad_the_value():
    schema = compile_schema({"items": {"enum": ["a"]}, "additionalProperties": False})
    assert paths(schema, [1] * 500_000) == [f"$[{index}]" for index in range(20)]
    for value in (["x" * 100_000], {"k" * 100_000: 1}):
        [violation] = schema.violations(value)
        assert len(violation.path + violation.message) < 300


REGISTRY = {
    "plan": {
        "type": "object",
        "description": "d",
        "properties": {"n": {"$ref": "#/$defs/n"}},
        "$defs": {"n": {"minimum": 1}},
    }
}


def test_globals_join_the_shown_schema_and_objects_are_closed_only_for_checking():
    rows = {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "string"}}}}
    authored = {"properties": {"rows": rows}, "globalInputs": ["plan"], "required": ["plan"]}
    schema = compile_answer_schema(authored, REGISTRY)
    assert json.loads(schema.shown) == {
        "type": "object",
        "properties": {"rows": rows, **REGISTRY},
        "required": ["plan"],
    }
    assert (schema.global_names, schema.fields) == (("plan",), {"rows", "plan"})
    assert paths(schema, {"plan": {"n": 1}}) == []
    assert paths(schema, {"rows": [{"id": 1, "x": 1}], "z z": 1}) == [
        "$.plan",
        "$.rows[0].id",
        "$.rows[0].x",
        '$["z z"]',
    ]
    assert paths(schema, {"plan": {"n": 0, "m": 1}}) == ["$.plan.n", "$.plan.m"]
    assert list(authored["properties"]) == ["rows"]


def test_an_undeclared_top_level_key_is_refused_even_by_an_open_schema():
    schema = compile_answer_schema({"properties": {"score": {}}, "additionalProperties": True}, {})
    [violation] = schema.violations({"scor": 1})
    assert "did you mean 'score'" in violation.message


def test_without_a_schema_only_an_empty_object_is_accepted():
    schema = compile_answer_schema(None, {})
    assert [paths(schema, answer) for answer in ({}, {"a": 1}, [])] == [[], ["$.a"], ["$"]]


@pytest.mark.parametrize(
    "schema",
    [[], {"globalInputs": "plan"}, {"globalInputs": ["plam"]}, {"globalInputs": ["plan"], "properties": {"plan": {}}}],
)
def test_bad_global_inputs_are_refused(schema):
    with pytest.raises(SourceError):
        compile_answer_schema(schema, REGISTRY)


KEYS = ["type", "properties", "items", "additionalItems", "allOf", "oneOf", "if", "else", "$ref", "required", "a"]
KEYS += ["definitions", "patternProperties", "dependencies", "pattern", "enum", "minItems", "nullable", "contains"]
DOCUMENTS = st.recursive(
    st.sampled_from([True, False, None, 1, "a", "#", "#/items", "array", "object", {}, SELF]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=5,
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYS), DOCUMENTS, max_size=2), DOCUMENTS)
def test_any_schema_is_refused_or_explains_each_rejection(document, value):
    try:
        schema = compile_schema(document)
    except SourceError:
        return
    assert "does not fit the schema" not in [violation.message for violation in schema.violations(value)]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(["(?=a)", "(?!.*b)", "(?=a|.(b))", "(?![(])"]), min_size=1, max_size=2),
    st.sampled_from(["", "a*$", "(a|b)+", "[|]"]),
    st.text("ab(|", max_size=4),
)
def test_leading_lookaheads_mean_what_they_do_to_a_backtracking_engine(lookaheads, rest, text):
    pattern = f"^{''.join(lookaheads)}{rest}"
    assert (compile_schema({"pattern": pattern}).violations(text) == []) == bool(re.search(pattern, text))
