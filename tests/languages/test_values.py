"""JSON values: reading, writing and their limits."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.languages.faults import SourceError
from waypost.languages.values import MAX_INT, MIN_INT, encode, equal, parse, to_text

scalars = st.none() | st.booleans() | st.integers(MIN_INT, MAX_INT) | st.floats(allow_nan=False, allow_infinity=False)
texts = st.text(st.sampled_from('a"\\/u[{\0\n\x7fé\u2028\ufeff\uffff😀'), max_size=6)
values = st.recursive(scalars | texts, lambda it: st.lists(it) | st.dictionaries(texts, it), max_leaves=12)
PIECES = [
    *'[]{},:"\\-. \0',
    '"a"',
    '"a":',
    "1",
    "0",
    "e",
    "e999",
    "9" * 20,
    "null",
    "NaN",
    "\\ud83d",
    "\\ude00",
    "\ufeff",
]


@settings(max_examples=200)
@given(values, st.booleans(), st.sampled_from([None, 2]))
def test_a_value_is_read_back_with_its_order_and_its_kinds_of_number(value, ascii, indent):
    assert repr(parse(json.dumps(value, ensure_ascii=ascii, indent=indent))) == repr(value)
    assert repr(parse(to_text(value))) == repr(value)


@settings(max_examples=200)
@given(values, st.integers(0, 200), st.integers(0, 2), st.lists(st.sampled_from(PIECES), max_size=3))
def test_damaged_text_is_refused_or_gives_a_value_that_can_be_stored(value, place, cut, pieces):
    text = to_text(value)
    place %= len(text)
    try:
        read = parse(text[:place] + "".join(pieces) + text[place + cut :])
    except SourceError as refusal:
        assert any(place in str(refusal).encode().decode() for place in ("$", "line"))
    else:
        assert repr(json.loads(encode(read))) == repr(read)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("9223372036854775807", MAX_INT),
        ("-9223372036854775808", MIN_INT),
        ("9223372036854775808", 2.0**63),
        ("-9223372036854775809", -(2.0**63)),
        ("1" + "0" * 308, 1e308),
        ("3.0", 3.0),
        ("3e0", 3.0),
        ("1e-999", 0.0),
        ('"\\ud83d\\ude00"', "😀"),
        ('"\\\\ud800"', "\\ud800"),
        ("\ufeff [] ", []),
    ],
)
def test_a_text_has_one_meaning(text, value):
    assert repr(parse(text)) == repr(value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "line 1, column 1"),
        ("[1,\n2,]", "line 2, column 3"),
        ("{} {}", "line 1, column 4"),
        ('"a\0"', "line 1, column 3"),
        ("[NaN, oops]", "line 1, column 7"),
        ("[0, NaN]", "$[1] is not a finite number"),
        ('{"a": -Infinity}', "$.a is not a finite number"),
        ("[1e309]", "$[0] is not a finite number"),
        ("[" + "9" * 5000 + "]", "$[0] is not a finite number"),
        ('{"a": [{"b": 1, "\\u0062": 2}]}', "duplicate key 'b' in $.a[0]"),
        ('{"a": ["\\uD800"]}', "$.a[0] holds a lone surrogate"),
        ('["\\ude00\\ud83d"]', "$[0] holds a lone surrogate"),
        ('{"a": {"\\udfff": NaN}}', "a key of $.a holds a lone surrogate"),
    ],
    ids=lambda it: ascii(it[:30]),
)
def test_a_refusal_says_where(text, said):
    with pytest.raises(SourceError) as refusal:
        parse(text)
    assert said in str(refusal.value)


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting_ends_at_a_hundred_levels(opening, closing):
    deepest = opening * 100 + '"[[{{"' + closing * 100
    assert to_text(parse(deepest)) == deepest
    for levels, core in [(101, "1"), (101, "NaN"), (900, "1"), (100_000, "1")]:
        with pytest.raises(SourceError, match="100 levels"):
            parse(opening * levels + core + closing * levels)


def test_width_is_not_depth():
    assert parse(json.dumps([[{}]] * 500)) == [[{}]] * 500


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (1, 1.0, True),
        ({"a": 1, "b": [2]}, {"b": [2.0], "a": 1}, True),
        (1, True, False),
        ([{"a": 0}], [{"a": False}], False),
        (MAX_INT, math.ldexp(1, 63), False),
        (None, False, False),
    ],
)
def test_equality_is_jsons(left, right, same):
    assert equal(left, right) is equal(right, left) is same
