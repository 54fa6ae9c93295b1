"""Branches that start from one frame, and their merge."""

import json

import pytest

from tests.support.flows import ask, assign, chain, fail, fork, guard, pipeline, sleep, stage, terminal
from tests.support.machine import Machine, validate
from waypost.definition.formats import differs_in_format_1, from_format_1


def forking(*branches, artifacts=(), **fields):
    """Each branch is a list of nodes."""
    nodes = [node for branch in branches for node in chain(*branch)]
    return pipeline(
        fork("fork", *(branch[0]["id"] for branch in branches), **fields), terminal(*artifacts), extra=nodes
    )


def test_in_stageflows_files_only_new_names_come_out_and_branches_do_not_see_each_other():
    left = [assign("left", "old", "2"), assign("new", "x", "vars.old", consume=["kept"])]
    right = [sleep("right", 1), assign("look", "y", "[vars.old, has(vars.x)]")]
    machine = Machine(forking(left, right, artifacts=("old", "kept", "x", "y")), {"old": 1, "kept": 1}).settle()
    assert machine.artifacts == {"old": 1, "kept": 1, "x": 2, "y": [1, False]}
    assert machine.seen("parallel_completed") == [("fork", {"merged": ["x", "y"], "dropped": ["left.old"]})]


def test_two_branches_that_make_one_name_conflict_even_with_equal_values():
    failure = Machine(forking([assign("left", "x", "1")], [assign("right", "x", "1")])).failure
    assert (failure.name, failure.message) == ("BranchError", "fork: branches 'left' and 'right' both wrote 'x'")


def test_an_agents_answer_comes_out_even_if_its_name_is_not_new():
    step = ask(answer={"n": "integer"}, outputs={"n": "old"})
    machine = Machine(forking([step], [sleep("other", 0)], artifacts=["old"]), {"old": 1}, reload=True)
    machine.answer({"n": 2})
    assert machine.artifacts == {"old": 2}


def looping(*first, **fields):
    """In each round a branch's stage computes `twice` from the agent's latest answer."""
    asking = ask(answer={"n": "integer"}, outputs=["n"])
    again = {"id": "again", "type": "condition", "condition": "vars.n < 3", "then": "ask", "else": "done"}
    nodes = chain(*first, asking, fork("fork", "double", **fields), again)
    return {"entry": nodes[0]["id"], "nodes": [*nodes, assign("double", "twice", "2 * vars.n"), terminal("twice")]}


def after_two_rounds(definition):
    machine = Machine(definition, reload=True)
    machine.answer({"n": 1})
    machine.answer({"n": 5})
    return machine.artifacts["twice"], len(machine.state.head.warnings)


@pytest.mark.parametrize("first", [(), [assign("zero", "twice", "0")]])
def test_in_a_loop_each_rounds_output_of_a_stage_comes_out(first):
    assert after_two_rounds(looping(*first)) == (10, 0)
    assert not validate(looping(*first)).issues


def test_merge_new_keeps_the_older_value_and_so_does_a_definition_of_format_1():
    stored = json.dumps(looping())
    assert differs_in_format_1(stored)
    assert after_two_rounds(looping(merge="new")) == after_two_rounds(json.loads(from_format_1(stored))) == (2, 1)


@pytest.mark.parametrize(("fields", "document"), [({"merge": "all"}, {}), ({}, {"inputs": {"old": {}}})])
def test_a_graph_of_stages_that_is_not_stageflows_merges_every_change(fields, document):
    left, right = [assign("left", "old", "2")], [assign("right", "old", "vars.old")]
    assert Machine(forking(left, right, artifacts=["old"], **fields) | document, {"old": 1}).artifacts == {"old": 2}
    clashing = forking(left, [assign("right", "old", "3")], **fields) | document
    assert Machine(clashing, {"old": 1}).failure.name == "BranchError"


def test_a_branch_is_named_by_its_id_or_else_by_its_entry():
    machine = Machine(pipeline(fork("fork", {"id": "mine", "entry": "a"}, "a"), extra=[ask("a")]))
    assert [frame.place.origin.branch for frame in machine.frames] == ["fork[mine]", "fork[a]"]


def test_a_failure_becomes_a_branch_error_and_cancels_the_siblings():
    machine = Machine(forking([sleep("slow", 9)], [fail("bad", "no ink")]))
    assert (machine.failure.name, machine.failure.message) == ("BranchError", "fork: branch 'bad' failed: no ink")
    assert machine.seen("parallel_cancelled") == [("fork", {"branches": ["slow"]})]


def test_without_cancelling_the_siblings_finish_and_the_first_declared_failure_is_reported():
    branches = [sleep("first", 2), fail("late", "late")], [fail("second", "early")], [sleep("third", 3)]
    machine = Machine(forking(*branches, cancel_on_error=False)).settle()
    assert machine.failure.message == "fork: branch 'first' failed: late"
    assert [node for node, _ in machine.seen("stage_completed")] == ["first", "third"]


@pytest.mark.parametrize(("error", "outcome"), [("BranchError", "completed"), ("RuntimeError", "failed")])
def test_only_a_branch_error_can_be_caught_outside_and_nothing_is_merged(error, outcome):
    inside = [fork("fork", "good", "boom"), assign("good", "x", "1"), fail(), terminal("x")]
    machine = Machine(pipeline(guard("try", "fork", "done", [error]), extra=inside))
    assert (machine.status, machine.artifacts.get("x")) == (outcome, None)


def test_retry_runs_all_branches_again():
    retry = [{"error_equals": ["BranchError"], "max_attempts": 2}]
    assert len(Machine(forking([stage("say", "LogStage")], [fail()], retry=retry)).settle().seen("log")) == 2


def test_a_terminal_in_a_branch_ends_the_session_and_its_siblings():
    machine = Machine(forking([ask()], [terminal(id="early", result={"by": "branch"})]))
    assert (machine.status, machine.result, machine.frames) == ("completed", {"by": "branch"}, [])


def test_branches_that_lead_to_the_next_node_end_there():
    branches = [assign("a", "x", "1", next="join"), assign("b", "y", "2", next="join")]
    machine = Machine(pipeline(fork("fork", "a", "b"), stage("join", "LogStage", vars=["x", "y"]), extra=branches))
    assert [(payload["x"], payload["y"]) for _, payload in machine.seen("log")] == [(1, 2)]
