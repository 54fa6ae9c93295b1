"""JSON Schemas, and the violations that an answer is told."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.languages.faults import SourceError
from waypost.languages.schemas import compile_answer_schema, compile_schema
from waypost.languages.schemas.ordering import misordered

SELF = {"$ref": "#"}


def paths(schema, value):
    return [violation.path for violation in schema.violations(value)]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, 3.0, True),
        ({"type": "string", "nullable": True, "format": "email"}, None, 3),
        ({"type": "string", "format": "colour", "contentMediaType": "application/json"}, "{", None),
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
        ({"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"a": {"required": ["c"]}}}, {}, {"a": 1, "c": 1}),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", 1]),
        ({"prefixItems": [{"type": "string"}], "items": {"type": "number"}}, ["a", 1], ["a", "b"]),
        ({"contains": {"const": 1}, "minContains": 2, "maxContains": 3}, [1, 1], [1, 2]),
        ({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
        ({"properties": {"a": SELF}, "unevaluatedProperties": False}, {"a": {}}, {"a": {"b": 1}}),
        ({"allOf": [{"prefixItems": [{}]}], "unevaluatedItems": False}, [1], [1, 2]),
        ({"$defs": {"a": {"$anchor": "n", "minimum": 1}}, "$ref": "#n"}, 1, 0),
        ({"definitions": {"a": {"$id": "#n", "minimum": 1}}, "$ref": "#n"}, 1, 0),
        ({"$id": "urn:a", "$defs": {"n": {"minimum": 1}}, "$ref": "urn:a#/$defs/n"}, 1, 0),
        ({"properties": {"a": {"$id": "a", "type": "array", "items": SELF}}}, {"a": [[]]}, {"a": [{}]}),
        ({"$defs": {"n": {"minimum": 1}}, "items": {"$id": "label", "$ref": "#/$defs/n"}}, [1], [0]),
        ({"x-anything": {"$ref": "nowhere"}, "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"pattern": r"\Aa{,2}\Z"}, "aa", "aaa"),
        ({"pattern": r"^(?:(?!ъ)[а-\u044f]|\s)+$"}, "да\u2003я", "съел"),
        ({"pattern": "^(?:(?=a*b)a|b)*$"}, "a" * 200_000 + "b", "a" * 200_000),
        ({"format": "email"}, "ülo@bücher.example", "ada@localhost"),
        ({"format": "uri"}, "note:above", "note: see above"),
    ],
    ids=lambda value: str(value)[:40],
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
        ({"items": {"$dynamicRef": "#a"}}, "'$dynamicRef' is not supported"),
        ({"minLength": -1}, "invalid 'minLength'"),
        ({"$ref": "other.json"}, "must point into this schema"),
        ({"$ref": "#/definitions/a"}, "points at nothing"),
        ({"not": SELF}, "leads back to itself"),
        ({"anyOf": [{"items": SELF}, {"items": SELF}]}, "more than 1000 subschemas"),
        (doubling(40), "more than 1000 subschemas"),
        (doubling(400), "500 levels"),
        ({"pattern": r"(a)\1"}, "linear time"),
        ({"pattern": "(?<=a)b"}, "linear time"),
        ({"pattern": r"a(?=b)\b"}, "linear time"),
        ({"pattern": r"a*(?=b)\p{L}"}, "linear time"),
        ({"pattern": "a(?=b))(c"}, "linear time"),
        ({"pattern": "c(?=[ab]{30}a)"}, "linear time"),
        ({"pattern": "c(?=a)((){999999999}){999999999}"}, "linear time"),
        ({"pattern": "a(?=b)" + "(" * 900 + ")" * 900}, "linear time"),
        ({"pattern": "(?x)(ab) {900}"}, "linear time"),
        ({"patternProperties": {"^(?!a)": {}}}, "linear time"),
        ({"anyOf": [{"pattern": f"a(?={n})"} for n in range(21)]}, "20 different patterns with inner lookaheads"),
        ({"$dynamicRef": "#a"}, "'$dynamicRef' is not supported"),
        ({"$ref": "#a"}, "points at nothing"),
        ({"owner": "ops"}, "must start with 'x-'"),
        ({"prefixItems": [{}], "items": [{}]}, "must be one schema"),
        ({"allOf": [{"properties": {"a": SELF}}], "unevaluatedProperties": False}, "more than 1000 subschemas"),
        ({"anyOf": [{"type": "object", "properties": {"a": SELF}} for _ in "ab"]}, "no constant field"),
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


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"additionalProperties": True}, {"a": 1}, []),
        ({"propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
        ({"properties": {"a": {}}, "patternProperties": {"^n": {}}}, {"a": 1, "n1": 1}, {"b": 1}),
        ({"properties": {"a": {}}, "additionalProperties": {}}, {"b": 1}, 1),
        ({"properties": {"a": {}}, "allOf": [{"properties": {"b": {}}}]}, {"a": 1, "b": 1}, {"c": 1}),
        ({"properties": {"a": {}}, "oneOf": [{"required": ["a"]}, {"maxProperties": 0}]}, {"a": 1}, {"a": 1, "b": 1}),
        (
            {"anyOf": [{"required": ["a"], "properties": {"a": {}}}, {"additionalProperties": {"const": 1}}]},
            {"b": 1},
            1,
        ),
        (
            {"properties": {"a": {}}, "if": {"required": ["a"]}, "then": {"properties": {"b": {}}}},
            {"a": 1, "b": 1},
            {"b": 1},
        ),
    ],
)
def test_a_record_or_a_branch_at_the_root_declares_keys(schema, good, bad):
    assert compile_answer_schema(schema, {}).violations(good) == []
    assert compile_answer_schema(schema, {}).violations(bad)


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"b": {}}, "required": ["a"]},
        {"anyOf": [{"properties": {"b": {}}, "required": ["a"]}]},
        {
            "$ref": "#/$defs/m",
            "required": ["a"],
            "$defs": {"m": {"properties": {"b": {}}, "additionalProperties": False}},
        },
        {
            "properties": {"m": {"$ref": "#/$defs/m"}},
            "$defs": {"m": {"properties": {"b": {}}, "required": ["a"], "additionalProperties": False}},
        },
    ],
)
def test_a_required_field_that_no_answer_may_have_is_a_contradiction(schema):
    [(name, allowed)] = compile_answer_schema(schema, {}).contradictions
    assert (name, list(allowed)) == ("a", ["b"])


WORD = {"$ref": "#/$defs/word"}


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        ({"not": WORD}, "ab", 'must not fit {"type":"string","minLength":2}'),
        ({"contains": WORD}, [1], 'must have at least 1 of its items fit {"type":"string","minLength":2}'),
        ({"oneOf": [WORD, {"type": "string"}]}, "ab", "must fit exactly one alternative, but fits 2"),
        ({"anyOf": [WORD, {"const": "a"}]}, "b", 'must have at least 2 characters, or must be "a"'),
        ({"anyOf": [{"const": "a"}, {"enum": ["b", "c"]}]}, "d", 'must be one of ["a","b","c"]'),
        ({"pattern": "^(?!a)(?=.b)"}, "ac", 'must match the pattern "^(?!a)(?=.b)"'),
        ({"pattern": "a(?!b)"}, "ab", 'must match the pattern "a(?!b)"'),
    ],
)
def test_a_violation_speaks_only_of_what_the_author_wrote(schema, value, message):
    [violation] = compile_schema(schema | {"$defs": {"word": {"type": "string", "minLength": 2}}}).violations(value)
    assert violation.message == message


def test_a_recursive_union_is_checked_by_its_tag_however_many_members_it_has():
    def union():
        return {"anyOf": [{"$ref": f"#/$defs/{n}"} for n in range(25)]}

    members = {str(n): {"type": "object", "properties": {"a": union(), "tag": {"const": n}}} for n in range(25)}
    schema = compile_answer_schema(union() | {"$defs": members}, {})
    good, bad = {"tag": 0}, {}
    for depth in range(40):
        good, bad = {"a": good, "tag": depth % 25}, {"a": bad, "tag": depth % 25}
    assert paths(schema, good) == []
    assert paths(schema, bad) == ["$" + ".a" * 40 + ".tag"]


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
KEYS += ["anyOf", "not", "prefixItems", "propertyNames", "unevaluatedProperties", "unevaluatedItems", "$id", "$anchor"]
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


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", ".", "[|(]", "^", "$", "a*", "b+?", "[ab]{1,2}"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}", "^{}{}", "{}|{}", "(?={}){}", "(?!{}){}", "{}(?!{})", "({})*{}", "(?:{}){{2}}{}"]),
        inner,
        inner,
    ),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None)
@given(PATTERNS, st.lists(st.text("ab(|", max_size=5), min_size=5, max_size=5))
def test_lookaheads_mean_what_they_do_to_a_backtracking_engine(pattern, texts):
    schema = compile_schema({"pattern": pattern})
    assert [not schema.violations(text) for text in texts] == [bool(re.search(pattern, text)) for text in texts]


@pytest.mark.parametrize(("whole", "places"), [(8, 2), (20, 18)])
def test_the_pattern_that_pydantic_2_12_gives_a_decimal_is_matched(whole, places):
    point = rf"(?=[\d.]{{1,{whole + places + 1}}}0*$)\d{{0,{whole}}}\.\d{{0,{places}}}0*$"
    pattern = rf"^(?!^[-+.]*$)[+-]?0*(?:\d{{0,{whole}}}|{point})"
    schema = compile_schema({"pattern": pattern})
    assert [not schema.violations(text) for text in ("-12.50", "+.", "")] == [True, False, False]


@pytest.mark.parametrize(("width", "told"), [(10, "must be unique"), (30_000, "does not fit the schema")])
def test_a_large_value_that_lies_deep_is_checked_again_only_a_few_times(monkeypatch, width, told):
    lengths = []

    def counting(setting, items):
        lengths.append(len(items))
        return misordered(setting, items)

    monkeypatch.setattr("waypost.languages.schemas.validators.misordered", counting)
    ordered = {"xOrderedUniqueReferences": {"idProperty": "id", "referencesProperty": "after"}}
    schema = compile_schema({"type": "array", "items": {"properties": {"parts": SELF}}, **ordered})
    value = [{"id": f"{index % width:024}"} for index in range(width + 1)]
    for _ in range(47):
        value = [{"id": "a", "parts": value}]
    [violation] = schema.violations(value)
    assert (violation.path.startswith("$[0].parts[0].parts"), violation.message.startswith(told)) == (True, True)
    assert sum(lengths) < 400_000
