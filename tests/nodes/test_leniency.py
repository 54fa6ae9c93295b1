"""What a graph that begins with a `start` node is forgiven, and any other is not."""

import json

import pytest

from tests.support.flows import ask, assign, chain, each, fail, flow, lock, notify, pipeline, read_notes, terminal
from tests.support.machine import Machine, validate
from waypost.definition.compiler import load_workflow


def shown(directive, variables=None):
    """With a `start` node, and without."""
    step = ask(directive=directive)
    return [Machine(graph, variables).directives[0] for graph in (flow(step), pipeline(step, terminal()))]


def severities(definition):
    return [issue.severity for issue in validate(definition).issues]


@pytest.mark.parametrize("text", ["no", "false"])
def test_only_in_moiras_graphs_is_a_text_that_is_not_empty_false(text):
    assert shown("{{#if x}}{{x}}{{/if}}{{#unless x}}none{{/unless}}", {"x": text}) == ["none", text]


def test_validation_knows_that_such_a_text_is_true():
    schema = {"properties": {"language": {"enum": ["no"]}}, "required": ["language"]}
    first = ask("first", inputSchema=schema, outputs=["language"])
    reading = ask(directive="{{#if language}}{{late}}{{/if}}")
    last = ask("last", answer={"late": "string"}, outputs=["late"])
    assert severities(flow(first, reading, last)) == []
    assert severities(pipeline(first, reading, last, terminal())) == ["warning"]


def test_only_in_moiras_graphs_is_a_system_variable_hidden_from_a_block():
    assert shown("{{#if userId}}{{userId}}{{else}}nobody{{/if}}") == ["nobody", "ann"]


def test_a_block_in_a_stored_version_reads_the_graphs_own_variable_before_the_systems(monkeypatch):
    definition = pipeline(ask(directive="{{#eq userId 'bob'}}bob{{else}}other{{/eq}}"), terminal())
    monkeypatch.setattr("tests.support.machine.compiled", lambda it, *_: load_workflow(json.dumps(it)))
    assert Machine(definition, {"userId": "bob"}).directives == ["bob"]


@pytest.mark.parametrize(
    ("node", "in_moiras"),
    [
        (ask(directive="Greet {{ userId }}."), ["warning"]),
        (ask(directive="{{#with x}}"), ["warning"]),
        *((ask(directive=tag), ["warning"]) for tag in ("{{jobs.0}}", "{{round + 1}}", "{{ who | upper }}")),
        (lock(reason="{{#if userId}}Go on?"), ["warning"]),
        (lock(reason="{{playbook:review}}"), ["warning"]),
        (ask(timeout="10m"), ["warning"]),
        (ask(model="large"), []),
    ],
)
def test_a_tag_or_a_key_that_would_do_nothing_is_refused_but_a_stored_version_runs(node, in_moiras):
    assert severities(flow(node)) == in_moiras
    assert severities(pipeline(node, terminal())) == ["error"]
    assert load_workflow(json.dumps(pipeline(node, terminal())))


def test_a_variable_that_a_template_could_never_print_is_refused():
    inputs = {"userId": {"type": "string"}}
    assert severities(pipeline(ask(directive="Refund {{userId}}."), terminal(), inputs=inputs)) == ["error"]
    assert severities(pipeline(ask(), terminal("userId"), inputs=inputs)) == []


@pytest.mark.parametrize("node", [lock("plan"), ask("plan"), notify("plan")])
def test_a_node_whose_entry_would_replace_a_variable_is_refused(node):
    draft = ask("draft", answer={"plan": "string"}, outputs=["plan"])
    assert severities(flow(draft, node)) == severities(pipeline(draft, node, terminal())) == []
    assert severities(pipeline(draft, node, terminal("plan"))) == ["error"]
    assert severities(pipeline(node, terminal("plan"), inputs={"plan": {"type": "string"}})) == ["error"]


def test_a_tag_in_a_template_or_in_metadata_gets_no_warning():
    search = read_notes(filter={"keySearch": "{{userId}}"}, metadata={"example": "{{userId}}"})
    assert severities(pipeline(search, terminal())) == []


def test_a_step_may_write_the_variable_of_its_own_name_and_its_entry_may_have_a_default():
    steps = [ask(id, answer={"plan": "string"}, outputs=["plan"]) for id in ("plan", "mend")]
    assert severities(pipeline(*steps, terminal("plan"))) == []
    defaults = {"id": "begin", "type": "entry", "variables": {"ask": {}}}
    assert severities(pipeline(defaults, ask(), terminal("ask"))) == []


def test_an_error_may_not_replace_a_variable():
    draft, node = ask("draft", answer={"plan": "string"}, outputs=["plan"]), fail("plan")
    assert severities(pipeline(draft, node, terminal("plan"))) == []
    assert severities(pipeline(draft, node | {"on_error": "done"}, terminal("plan"))) == ["error"]


def test_an_error_may_not_replace_an_input_that_the_node_also_writes():
    step = assign("plan", "plan", "'new'", on_error="done")
    assert severities(pipeline(step, terminal("plan"))) == []
    assert severities(pipeline(step, terminal("plan"), inputs={"plan": {"type": "string"}})) == ["error"]


@pytest.mark.parametrize(
    ("collect", "collected"),
    [
        (["review"], {"review": [{"n": 7}]}),
        ({"review": "reviews"}, {"reviews": [{"n": 7}]}),
        ({"n": "review"}, {"review": [7]}),
    ],
)
def test_a_map_may_collect_from_or_under_the_name_of_a_step_in_its_body(collect, collected):
    body = chain(ask("review", answer={"n": "integer"}, outputs=["n"]), notify(message="{{review.n}}"))
    definition = pipeline(each("fan", "[1]", "review", collect=collect), terminal(*collected), extra=body)
    assert severities(definition) == []
    machine = Machine(definition)
    machine.answer({"n": 7})
    assert machine.artifacts == collected


def test_a_step_may_replace_neither_its_maps_item_nor_what_an_earlier_map_collected():
    body = chain(ask("file"), notify(message="{{file}}"))
    assert severities(pipeline(each("fan", "[1]", "file", item_var="file"), terminal(), extra=body)) == ["error"]
    fan = each("fan", "[1]", "ask", collect={"item": "files"})
    assert severities(pipeline(fan, ask("files"), terminal("files"), extra=[ask()])) == ["error"]
