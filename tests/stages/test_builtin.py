"""The built-in stages, through the table that the engine uses."""

import copy

import pytest

from waypost.languages.faults import Fault, SourceError
from waypost.stages.builtin import BUILTIN
from waypost.stages.contract import Log, Sleep, fits

MEGA = "x" * 1_000_000
RESULTS = [
    ("SetValue", {"value": None}, {"value": None}),
    ("CopyValue", {"value": None, "default": 9}, {"value": 9}),
    ("CopyValue", {"value": 0, "default": 9}, {"value": 0}),
    ("Increment", {}, {"value": 1}),
    ("Increment", {"current": 2, "delta": -0.5}, {"value": 1.5}),
    ("MergeDict", {"src": {"c": 1, "a": {}}, "dst": {"a": {"x": 1}}}, {"merged": {"a": {}, "c": 1}}),
    ("MergeDict", {"src": None}, {"merged": {}}),
    ("PickKeys", {"src": {"a": 1, "b": 2, "c": 3}, "keys": ["c", "z", "a"]}, {"result": {"c": 3, "a": 1}}),
    ("DropKeys", {"src": {"a": 1, "b": None}, "keys": ["a", "z"]}, {"result": {"b": None}}),
    ("AppendList", {"list": [1], "value": [2]}, {"list": [1, [2]]}),
    ("ExtendList", {"list": None, "items": [2]}, {"list": [2]}),
    ("FilterList", {"items": [None, 1, 2], "condition": "item != vars.no", "no": 1}, {"list": [None, 2]}),
    ("UniqueList", {"items": [1, 1.0, True, "1", 0, False, -0.0]}, {"list": [1, True, "1", 0, False]}),
    ("UniqueList", {"items": [{"b": [1], "a": 2}, {"a": 2, "b": [1.0]}]}, {"list": [{"b": [1], "a": 2}]}),
    ("PopList", {"items": [1, 2, 3]}, {"list": [1, 2], "popped": 3}),
    ("PopList", {"items": [1, 2, 3], "index": -3}, {"list": [2, 3], "popped": 1}),
    ("Concat", {"parts": ["a", None, 1e21, {"k": ["v"]}], "separator": "|"}, {"value": "a|None|1e+21|{'k': ['v']}"}),
    ("Template", {"template": "{{{p:.2f}}} {n:03d} {s!r}", "p": 1, "n": 4, "s": "я"}, {"value": "{1.00} 004 'я'"}),
    ("Template", {"template": "{s:>{w}} {t}", "s": "a", "w": 3, "t": "{s}"}, {"value": "  a {s}"}),
    ("Assert", {"condition": "vars == {'n': 3}", "message": "no", "n": 3}, {}),
    ("Log", {"n": 3}, Log({"message": "", "n": 3})),
    ("Sleep", {"seconds": 90}, Sleep(90.0)),
    ("Sleep", {"seconds": -1}, Sleep(0.0)),
]


def failure(stage, arguments):
    with pytest.raises(Fault) as caught:
        BUILTIN[f"{stage}Stage"].run(arguments)
    return caught.value.name, caught.value.message


@pytest.mark.parametrize(("stage", "arguments", "expected"), RESULTS)
def test_a_stage_returns_what_it_declares_and_leaves_its_arguments_alone(stage, arguments, expected):
    builtin, before = BUILTIN[f"{stage}Stage"], copy.deepcopy(arguments)
    result = builtin.run(arguments)
    assert repr(result) == repr(expected)
    assert arguments == before
    fields = result if isinstance(result, dict) else {}
    assert fields.keys() == builtin.contract.outputs.keys()
    assert all(fits(builtin.contract.outputs[name], value) for name, value in fields.items())


@pytest.mark.parametrize("stage", BUILTIN)
def test_a_stage_enforces_its_contract(stage):
    declared = BUILTIN[stage].contract.arguments
    samples = {"any": 1, "string": "true", "list": [1]}
    least = {name: samples[argument.kind] for name, argument in declared.items() if argument.required}
    broken = [(name, {**least, name: False}) for name, argument in declared.items() if argument.kind != "any"]
    broken += [(name, {other: least[other] for other in least if other != name}) for name in least]
    for name, arguments in broken:
        error, message = failure(stage.removesuffix("Stage"), arguments)
        assert error == "StageContractError"
        assert f"'{name}'" in message


@pytest.mark.parametrize(
    ("stage", "arguments", "cause"),
    [
        ("Increment", {"current": None}, "'current'"),
        ("Increment", {"current": 2**63 - 1}, "64 bits"),
        ("Increment", {"current": 1e308, "delta": 1e308}, "64 bits"),
        ("PickKeys", {"keys": [[]]}, "'keys'"),
        ("ExtendList", {"items": None}, "'items'"),
        ("PopList", {"items": []}, "empty"),
        ("PopList", {"items": [1], "index": 1}, "'index'"),
        ("PopList", {"items": [1], "index": 0.0}, "'index'"),
        ("Concat", {"separator": None}, "'separator'"),
        ("Concat", {"parts": [""] * 10_000, "separator": MEGA}, "10 MiB"),
        ("Concat", {"parts": ["я" * 1_000_000] * 6}, "10 MiB"),
    ],
)
def test_odd_arguments_breach_the_contract(stage, arguments, cause):
    error, message = failure(stage, arguments)
    assert error == "StageContractError"
    assert cause in message


@pytest.mark.parametrize(
    ("cause", "templates"),
    [
        ("plain name", ["{}", "{0}", "{n.real}", "{big[0]}", "{n:{n.real}}"]),
        ("names no argument", ["{nope}", "{template}"]),
        ("malformed", ["{", "}", "{n!x}", "{big:d}", "{none:>3}", "{n:c}", "{surrogate:c}", "{n:{n:{n}}}"]),
        ("10 MiB", ["{n:>50000000000}", "{n:.50000000f}", "{n:>{n}}", "{big}" * 11, "{big!r:.1}" * 11]),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(cause, templates):
    values = {"n": 10**12, "big": MEGA, "none": None, "surrogate": 0xD800}
    for template in templates:
        error, message = failure("Template", {"template": template, **values})
        assert error == "StageContractError"
        assert cause in message


def test_failing_stages_raise_their_own_errors():
    assert failure("Fail", {}) == ("RuntimeError", "fail")
    assert failure("Assert", {"condition": "0"}) == ("AssertionError", "assertion failed")
    assert failure("Assert", {"condition": "false", "message": "few"}) == ("AssertionError", "few")
    assert failure("Assert", {"condition": "1 +"})[0] == "ExpressionError"


def test_a_filter_has_one_limit_on_work_for_all_its_elements():
    arguments = {"condition": "vars.l.all(x, true)", "l": [0] * 10_000}
    assert BUILTIN["FilterListStage"].run({**arguments, "items": [1]}) == {"list": [1]}
    error, message = failure("FilterList", {**arguments, "items": [1] * 1000})
    assert error == "ExpressionError"
    assert "work" in message


def test_a_literal_condition_is_parsed_before_the_run():
    for stage in ("AssertStage", "FilterListStage"):
        BUILTIN[stage].check({})
        with pytest.raises(SourceError):
            BUILTIN[stage].check({"condition": "1 +"})
    BUILTIN["LogStage"].check({"condition": "1 +"})
