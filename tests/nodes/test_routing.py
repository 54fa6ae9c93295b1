"""`cases` and `expressions` on directives and conditions."""

import pytest

from tests.support.flows import ask, calculate, compare, declare, flow
from tests.support.machine import Machine, validate

REGISTRY = {"tries": declare("integer", default=0, maximum=5), "share": declare("number")}
SCHEMA = {
    "type": "object",
    "properties": {"score": {"type": "number"}, "execution_note": {"type": "string"}},
    "globalInputs": ["share"],
}


def routed(node, *outputs):
    """A flow in which each output leads to a step of the same name."""
    node = node | {"connections": {name: name for name in outputs}}
    return flow(node, ask("otherwise"), extra=[ask(name, next="end") for name in outputs], registry=REGISTRY)


def taste(*outputs, **fields):
    return Machine(routed(ask("taste", inputSchema=SCHEMA, **fields), *outputs), reload=True)


def values(machine):
    return machine.state.frames[1].vars.values


CASES = [
    {"when": compare("taste.score", "gte", 8), "output": "good"},
    {"when": compare("score", "gte", 4), "output": "fair"},
    {"when": compare("share", "eq", 0.25), "output": "good"},
]


@pytest.mark.parametrize(("score", "node"), [(9, "good"), (5, "fair"), (2.5, "good"), (1, "otherwise")])
def test_the_first_case_that_holds_wins_and_sees_the_answer_and_the_assignments(score, node):
    machine = taste("good", "fair", cases=CASES, expressions=["share = score / 10"])
    machine.answer({"score": score})
    assert machine.nodes == [node]


def test_assignments_are_globals_only_and_win_over_the_answer():
    machine = taste(expressions=["share = share + score", "tries = tries + 1"])
    machine.answer({"score": 2, "share": 1})
    assert values(machine) == {"tries": 1, "taste": {"score": 2, "share": 1}, "share": 3}


def test_a_rejected_answer_runs_no_expression_and_never_takes_error():
    machine = taste("error", expressions=["tries = tries + 1"], maxRetries=1)
    assert all(machine.answer({"score": "high"}) for _ in range(3))
    assert (machine.nodes, values(machine)) == (["taste"], {"tries": 0})


@pytest.mark.parametrize("failing", ["share = 1 / 0", "tries = 6", "undeclared = 1"])
def test_on_the_error_edge_the_answer_is_stored_and_no_assignment_is(failing):
    machine = taste("error", "good", cases=CASES[:1], expressions=["tries = 1", failing])
    machine.answer({"score": 9, "share": 7})
    stored = values(machine)
    assert (machine.nodes, stored["tries"], stored["share"]) == (["error"], 0, 7)
    assert (stored["taste"]["score"], stored["taste"]["failedIndex"]) == (9, 1)


def test_an_answer_that_takes_the_error_edge_still_sets_the_note():
    machine = taste("error", expressions=["share = 1 / 0"])
    machine.answer({"execution_note": "salty"})
    assert (machine.nodes, machine.state.head.note) == (["error"], "salty")


def test_with_no_error_edge_the_answer_waits_for_a_repair():
    machine = taste(expressions=["share = score / 0"])
    machine.answer({"score": 9})
    assert (machine.failure.name, values(machine)) == ("ExpressionError", {"tries": 0})
    machine.resume(routed(ask("taste", inputSchema=SCHEMA, expressions=["share = score / 2"])))
    assert (machine.nodes, values(machine)["share"]) == (["otherwise"], 4.5)


@pytest.mark.parametrize(("note", "kept"), [("я" * 500, "я" * 500), ("x" * 501, "")])
def test_an_execution_note_has_at_most_500_characters(note, kept):
    machine = taste()
    assert not machine.answer({"execution_note": note})
    assert machine.state.head.note == kept


@pytest.mark.parametrize(("tries", "entry"), [(0, "first 0"), (1, "second 1"), (2, "default -1")])
def test_a_condition_counts_then_routes_and_records_its_choice(tries, entry):
    cases = [{"when": compare("tries", "eq", n), "output": name} for n, name in enumerate(["first", "second"], 1)]
    node = {"id": "pick", "type": "condition", "expressions": ["tries = tries + 1"], "cases": cases}
    node["connections"] = {"first": "ask", "second": "ask"}
    definition = flow(node, ask(directive="{{pick.output}} {{pick.matchedCase}} {{tries}}"), registry=REGISTRY)
    assert Machine(definition, {"tries": tries}).directives == [f"{entry} {tries + 1}"]


@pytest.mark.parametrize(
    ("reader", "result"),
    [
        (ask(directive="{{#each xs}}{{#if pick.conditionResult}}held{{/if}}{{/each}}"), None),
        (ask(directive="held"), ["pick"]),
    ],
    ids=["in a loop", "in finalOutput"],
)
def test_a_conditions_choice_is_kept_wherever_the_graph_names_it(reader, result):
    node = {"id": "pick", "type": "condition", "condition": compare("xs.0", "eq", 1), "connections": {"true": "ask"}}
    machine = Machine(flow(node, reader, result=result), {"xs": [1]})
    assert machine.directives == ["held"]
    machine.answer()
    assert machine.result["pick"]["conditionResult"] is True


def test_a_path_that_moira_reads_as_missing_is_accepted_with_a_warning():
    node = {"id": "pick", "type": "condition", "condition": compare("taste.jobs[tries].done", "eq", True)}
    definition = routed(node, "true")
    definition["nodes"].append(ask("taste", next="end"))
    assert ("warning", "pick", "condition") in [
        (it.severity, it.node_id, it.field) for it in validate(definition).issues
    ]
    assert Machine(definition).nodes == ["otherwise"]


def test_an_expression_node_stores_all_of_its_assignments_or_none():
    machine = Machine(routed(calculate("sum", "tries = 2", "share = tries / 0"), "error"))
    assert (machine.nodes, values(machine)["tries"]) == (["error"], 0)


@pytest.mark.parametrize(
    ("output", "edges", "issue"),
    [
        ("god", ["good"], ("error", "cases[0]")),
        ("error", ["error"], ("error", "cases[0]")),
        ("timeout", ["timeout"], ("error", "cases[0]")),
        ("good", ["good", "spare"], ("warning", "connections.spare")),
    ],
)
def test_cases_and_edges_must_agree(output, edges, issue):
    cases = [{"when": compare("tries", "eq", 0), "output": output}]
    first = validate(routed(ask(cases=cases), *edges)).issues[0]
    assert (first.severity, first.field) == issue
