"""The statements of an expression node."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.languages.faults import Fault, SourceError
from waypost.nodes.moira.arithmetic import compile_statement

VARIABLES = {"n": 3, "i": 1, "half": 0.5, "s": "2", "null": None, "xs": [5, {"k": 7}], "big": 1e308}


def run(*sources):
    assigned = {}
    for source in sources:
        compile_statement(source).run(VARIABLES, assigned)
    return assigned


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("1 + 2 * (n - 1)", 5),
        ("8 - 2 - 1", 5),
        ("7 / 2", 3.5),
        ("half * 4.", 2),
        ("n-i", 2),
        ("xs[0] + xs[i].k + xs.length", 14),
        ("4294967296 * 4294967296", 2.0**64),
        ("'a \"{{b}}\" = c'", 'a "{{b}}" = c'),
        ("s", "2"),
        ("true", True),
        ("[]", []),
        ("{}", {}),
    ],
)
def test_a_statement_assigns_its_value_with_whole_numbers_as_integers(source, value):
    result = run(f"x = {source}")["x"]
    assert (result, type(result)) == (value, type(value))


def test_a_statement_sees_earlier_assignments_and_leaves_the_variables_alone():
    assert run("n = a = n + 1", "b = n * a") == {"n": 4, "a": 4, "b": 16}
    assert VARIABLES["n"] == 3


def test_a_statement_reports_its_names_targets_and_literals():
    assert compile_statement("a = b = ('text')").literals == (("b", "text"), ("a", "text"))
    statement = compile_statement("a = xs[i].k + (b = n)")
    assert (statement.names, statement.targets, statement.literals) == ({"xs", "i", "n"}, ("a", "b"), ())


@pytest.mark.parametrize(
    "source", ["1 / 0", "gone", "null", "s + 1", "true + 1", "xs", "xs[2]", "xs[half]", "xs[s]", "s.length", "big * 10"]
)
def test_a_bad_value_is_an_expression_error(source):
    with pytest.raises(Fault, match="ExpressionError"):
        run(f"x = {source}")


@pytest.mark.parametrize(
    "source",
    ["", "x =", "x = -1", "x = (1", "x = 1)", "x = 'a", "a.b = 1", "true = 1", "x == 1", "x = 1 % 2", "__proto__ = 1",
     "x = a.constructor", "x = " + "9" * 400, "(" * 900 + "1" + ")" * 900, "a = " * 900 + "1", "1" + "+1" * 2000],
    ids=lambda source: source[:20],
)  # fmt: skip
def test_bad_syntax_is_refused_at_compile_time(source):
    with pytest.raises(SourceError):
        compile_statement(source)


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"n+-*/()=.'[]02 ", "xs", "big", "true"]), max_size=9).map("".join))
def test_any_text_is_refused_or_means_the_same_in_parentheses(source):
    try:
        assigned = run(f"x = {source}")
    except (SourceError, Fault):
        return
    assert run(f"x = ({source})") == assigned
