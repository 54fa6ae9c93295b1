"""Mistakes that a file may be stored with, and that would otherwise show only after agents have done their work."""

import pytest

from tests.support.flows import ask, assign, call, declare, each, flow, pipeline, stage, terminal
from tests.support.machine import validate

CHILD = pipeline(ask(answer={"text": "string"}, outputs={"text": "text"}), terminal("text"))


def given(*nodes, **document):
    return pipeline(*nodes, requiredInputs=["packages"], **document)


def calling(child=CHILD, **fields):
    return given(call("go", "kid", **fields), subpipelines={"kid": child})


def collecting(collect):
    return given(each("fan", "vars.packages", "set", collect=collect), extra=[assign("set", "note", "vars.item")])


def requiring(schema):
    return flow(ask(inputSchema=schema))


SLIPS = {
    "a variable without vars": (pipeline(assign("a", "x", "packages")), "a variable is written vars.packages"),
    "a field of one": (pipeline(assign("a", "x", "plan.size")), "a variable is written vars.plan"),
    "output outside outputs": (pipeline(assign("a", "x", "output.value")), "unknown name 'output'"),
    "a function": (given(assign("a", "x", "sise(vars.packages)")), "did you mean 'size'"),
    "a variable in CEL": (given(assign("a", "x", "vars.pakages")), "did you mean 'packages'"),
    "an argument": (given(stage("a", "ConcatStage", vars={"parts": "pakages"})), "did you mean 'packages'"),
    "an artifact": (given(terminal("pakages")), "did you mean 'packages'"),
    "an input": (calling(inputs={"all": "pakages"}), "did you mean 'packages'"),
    "a variable that no caller gives": (calling(pipeline(terminal("packages"))), "'packages' is not declared"),
    "a child's artifact": (calling(artifact_outputs={"note": "txt"}), "returns 'txt'; did you mean 'text'"),
    "reversed artifacts": (calling(artifact_outputs={"text": "note"}), "write {variable: artifact}"),
    "a collected name": (collecting({"noet": "notes"}), "never writes 'noet'; did you mean 'note'"),
    "a reversed collect": (collecting({"notes": "note"}), "write {inside: outside}"),
    "spaces in a tag": (flow(ask(directive="See {{ executionId }}.")), "take the spaces out"),
    "a tag in a result": (given(terminal(result={"all": "{{packages}}"})), "this is no template"),
    "one in an argument": (given(stage("a", "LogStage", {"message": "See {{packages[0]}}"})), "this is no template"),
    "one in the reminder": (given(terminal(), systemReminder="Mind {{packages}}."), "this is no template"),
    "CEL in a result": (given(terminal(result={"all.$": "vars.packages"})), "list it in `artifacts`"),
    "a required field": (requiring({"required": ["package"], "properties": {"packages": {}}}), "mean 'packages'"),
    "a nested one": (
        requiring({"properties": {"all": {"items": {"type": "object", "required": ["a"], "properties": {}}}}}),
        "'a' is required, and no answer may have it",
    ),
    "an inherited name that no caller gives": (
        calling(pipeline(ask(directive="{{packages}}"), terminal()))
        | {"variableRegistry": {"packages": declare("array")}},
        "no caller's `inputs` does",
    ),
}
SOUND = {
    "any input of a root that declares none": pipeline(each("fan", "vars.items", "a"), extra=[assign("a", "x", "1")]),
    "macros, types and output": given(
        stage("a", "SetValueStage", {"value.$": "vars.packages.all(p, type(p) == string)"}, outputs={"x.$": "output"})
    ),
    "a call": calling(inputs={"all": "packages"}, artifact_outputs={"note": "text"}),
    "a collect": collecting({"note": "notes", "item": "items"}),
    "another language's braces": flow(ask(directive="Keep ${{ github.sha }} and \\{{ name }}.")),
    "an open object": requiring({"properties": {"a": {"required": ["b"]}}}),
    "a required input": flow(ask(directive="{{city}}"), registry={"city": declare("string")}, requiredInputs=["city"]),
}


@pytest.mark.parametrize(("definition", "said"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_one_warning_that_names_it(definition, said):
    [issue] = validate(definition).issues
    assert issue.severity == "warning"
    assert said in issue.message


@pytest.mark.parametrize("definition", SOUND.values(), ids=SOUND)
def test_what_is_sound_gets_none(definition):
    assert validate(definition).issues == []


@pytest.mark.parametrize(
    ("definition", "said"),
    [
        (pipeline(assign("a", "x", "{{packages}}")), "no template"),
        (flow(ask(type="agent")), "the types are agent-directive, "),
        (flow(name="Release"), "belongs in `metadata`"),
        (flow(extra=[ask()]), "which `next` can give"),
        (calling(CHILD | {"requiredInputs": ["all"]}), "the child needs the input 'all'"),
    ],
)
def test_an_error_says_what_to_write_instead(definition, said):
    assert said in validate(definition).issues[0].message


def test_a_node_of_the_wrong_shape_causes_no_false_report_on_others():
    broken = call("go", "kid", artifact_outputs={"note": "text"}, retry=1)
    definition = flow(broken, ask(directive="{{note}}"), registry={}, subpipelines={"kid": CHILD})
    assert [(it.node_id, it.field) for it in validate(definition).issues] == [("go", "retry")]
