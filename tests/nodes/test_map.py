"""One body, run once for each item."""

import pytest

from tests.support.flows import ask, assign, chain, each, fail, fork, guard, pipeline, sleep, stage, terminal
from tests.support.machine import Machine

modes = pytest.mark.parametrize("mode", ["sequential", "parallel"])


def looping(items, *body, artifacts=("out",), document=None, **fields):
    loop = each("fan", items, body[0]["id"], **fields)
    return pipeline(loop, terminal(*artifacts), extra=chain(*body), **document or {})


def nap():
    return stage("nap", "SleepStage", vars={"seconds": "item"})


def indexes(machine, type):
    return [payload["index"] for _, payload in machine.seen(type)]


@modes
def test_results_come_in_item_order_and_nothing_else_leaves(mode):
    body = nap(), assign("set", "n", "vars.n + vars.item * 10 + vars.i")
    fields = {"index_var": "i", "collect": {"n": "out"}, "mode": mode}
    machine = Machine(looping("[3, 1, 2]", *body, artifacts=("out", "n", "item", "i"), **fields), {"n": 100}).settle()
    assert machine.artifacts == {"out": [130, 111, 122], "n": 100, "item": None, "i": None}
    assert indexes(machine, "map_item_completed") == ([0, 1, 2] if mode == "sequential" else [1, 2, 0])


@modes
@pytest.mark.parametrize("count", [0, 1, 100])
def test_the_item_shadows_an_outer_name_and_can_be_collected(mode, count):
    fields = {"item_var": "x", "collect": {"x": "out"}, "mode": mode, "artifacts": ("out", "x")}
    machine = Machine(looping("vars.xs", sleep("nap", 0), **fields), {"xs": list(range(count)), "x": "outer"})
    assert machine.artifacts == {"out": list(range(count)), "x": "outer"}


def test_a_sequential_map_opens_one_step_at_a_time_and_a_parallel_one_all():
    step = ask(directive="Do {{item}}.")
    assert Machine(looping("['a', 'b']", step)).directives == ["Do a."]
    assert Machine(looping("['a', 'b']", step, mode="parallel")).directives == ["Do a.", "Do b."]


@pytest.mark.parametrize(
    ("items", "declared"),
    [("'abc'", {}), ("{'a': 1}", {}), ("[1, 'x']", {"item": "int"}), ("[1]", {"i": "string"}), ("[1]", {"out": "int"})],
)
def test_the_items_each_item_the_index_and_the_collected_list_are_type_checked(items, declared):
    fields = {"index_var": "i", "collect": {"item": "out"}, "document": {"variables": declared}}
    assert Machine(looping(items, sleep("nap", 0), **fields)).failure.name == "TypeCheckError"


@modes
def test_a_hole_is_raised_after_all_iterations_ran(mode):
    test = {"id": "test", "type": "condition", "condition": "vars.item", "then": "set"}
    loop = each("fan", "[true, false, false, true]", "test", collect=["x"], mode=mode)
    machine = Machine(pipeline(loop, extra=[test, assign("set", "x", "1")]), {"x": "from before the map"})
    assert machine.failure.name == "StageOutputError"
    assert "iteration 1 " in machine.failure.message
    assert sorted(indexes(machine, "map_item_completed")) == [0, 1, 2, 3]


def test_the_first_failure_passes_unwrapped_and_cancels_the_rest():
    machine = Machine(looping("[5, 1, 5]", nap(), fail(), mode="parallel")).wait(1)
    assert (machine.failure.name, machine.failure.message) == ("RuntimeError", "boom")
    assert machine.seen("map_cancelled", "map_item_failed") == [
        ("fan", {"items": [0, 2]}),
        ("fan", {"index": 1, "error": "boom", "type": "RuntimeError"}),
    ]


@modes
def test_without_cancelling_every_item_runs_and_the_lowest_failure_is_raised(mode):
    check = stage("check", "AssertStage", {"condition": "vars.n == 2", "message.$": "string(vars.item)"}, {"n": "item"})
    machine = Machine(looping("[2, 3, 1, 2]", nap(), check, mode=mode, cancel_on_error=False)).settle()
    assert machine.failure.message == "3"
    assert sorted(indexes(machine, "map_item_completed")) == [0, 3]


@modes
def test_a_terminal_in_the_body_ends_the_session_at_once(mode):
    machine = Machine(looping("[2, 1]", nap(), terminal("item", id="early"), mode=mode)).settle()
    assert machine.artifacts == {"item": 2 if mode == "sequential" else 1}
    assert machine.seen("map_completed") == []
    assert indexes(machine, "map_item_completed") == [0 if mode == "sequential" else 1]


def test_retry_runs_the_whole_loop_again_and_charges_it_again():
    check = stage("check", "AssertStage", {"condition": "vars.n < 2"}, {"n": "item"})
    machine = Machine(looping("[1, 2, 3]", check, retry=[{"error_equals": ["*"], "max_attempts": 2}])).settle()
    assert indexes(machine, "map_item_started") == [0, 1, 0, 1]
    assert machine.state.head.meters["iterations"] == 6


def test_a_failed_map_leaves_no_partial_result():
    body = chain(assign("set", "x", "6 / vars.item"))
    loop = each("fan", "[1, 0]", "set", collect=["x"])
    assert Machine(pipeline(guard("try", "fan", "done"), extra=[loop, *body, terminal("x")])).artifacts == {"x": None}


def test_a_map_in_a_cycle_runs_its_body_on_every_round():
    again = {"id": "again", "type": "condition", "condition": "size(vars.xs) < 3", "then": "fan", "else": "done"}
    loop = each("fan", "vars.xs + [1]", "set", collect={"x": "xs"})
    definition = pipeline(loop, again, extra=[assign("set", "x", "vars.item * 2"), terminal("xs")])
    assert Machine(definition, {"xs": []}, {"allow_cycles": True}).artifacts == {"xs": [8, 4, 2]}


def test_a_wide_parallel_map_runs_quick_items_in_order_in_one_frame():
    machine = Machine(looping("vars.xs", assign("set", "x", "1"), mode="parallel"), {"xs": [0] * 200})
    assert indexes(machine, "map_item_completed") == list(range(200))
    assert machine.state.head.frames == 2


@pytest.mark.parametrize("first_to_wait", [0, 1, 150])
def test_in_a_wide_parallel_map_an_item_that_waits_holds_up_no_other(first_to_wait):
    test = {"id": "test", "type": "condition", "condition": f"vars.item >= {first_to_wait}", "then": "ask"}
    loop = each("fan", "vars.xs", "test", mode="parallel")
    machine = Machine(pipeline(loop, extra=[test, ask(directive="{{item}}")]), {"xs": list(range(200))})
    assert machine.directives == [str(item) for item in range(first_to_wait, 200)]


@modes
def test_a_long_map_of_quick_items_lets_a_sibling_branch_move(mode):
    loop = each("fan", "vars.xs", "set", mode=mode)
    sibling = chain(assign("a", "a", "1"), assign("b", "b", "1"), terminal())
    definition = pipeline(fork("fork", "fan", "a"), extra=[loop, assign("set", "x", "1"), *sibling])
    machine = Machine(definition, {"xs": [0] * 5000}, {"limits": {"counters": {"steps": 500}}})
    assert machine.status == "completed"
