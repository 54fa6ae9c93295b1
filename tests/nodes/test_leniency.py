"""What a graph that begins with a `start` node is forgiven, and any other is not."""

import json

import pytest

from tests.support.flows import ask, flow, lock, pipeline, terminal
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


@pytest.mark.parametrize(
    ("node", "in_moiras"),
    [
        (ask(directive="Greet {{ userId }}."), ["warning"]),
        (ask(directive="{{#with x}}"), ["warning"]),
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
