"""Where an error goes, and how an execution that it froze is resumed or repaired."""

import pytest

from tests.support.flows import ask, assign, call, chain, each, fail, fork, guard, pipeline, sleep, stage, terminal
from tests.support.machine import Machine
from waypost.errors import Reason, Refusal


def pauses(machine):
    found = []
    while machine.status == "running":
        found.append(machine.due - machine.now)
        machine.wait(found[-1])
    return found


@pytest.mark.parametrize(
    ("rule", "policy", "expected"),
    [
        ({}, None, [1, 2]),
        ({"max_attempts": 0}, None, []),
        ({"max_attempts": 1}, None, []),
        ({"max_attempts": 5, "interval_seconds": 2, "backoff_rate": 3, "max_delay_seconds": 20}, None, [2, 6, 18, 20]),
        ({"max_attempts": 4}, {"limits": {"max_delay_seconds": 3}}, [1, 2, 3]),
    ],
)
def test_retry_pauses_grow_up_to_their_caps(rule, policy, expected):
    machine = Machine(pipeline(fail(retry=[{"error_equals": ["*"], **rule}])), policy=policy, reload=True)
    assert (pauses(machine), machine.failure.name) == (expected, "RuntimeError")


def test_only_the_first_rule_that_matches_is_used():
    rules = [{"error_equals": [name], "max_attempts": n} for name, n in (("Other", 9), ("RuntimeError", 2), ("*", 9))]
    assert Machine(pipeline(fail(retry=rules))).settle().seen("node_retry") == [
        ("boom", {"attempt": 1, "of": 2, "error": "boom", "type": "RuntimeError"})
    ]


def test_an_error_goes_to_retry_then_the_error_edge_then_the_try_then_the_caller():
    first = fail("first", retry=[{"error_equals": ["*"], "max_attempts": 2}], connections={"error": "second"})
    child = pipeline(guard("try", "first", "third"), extra=[first, fail("second"), fail("third")])
    definition = pipeline(
        call("go", "kid", connections={"error": "done"}), extra=[terminal()], subpipelines={"kid": child}
    )
    machine = Machine(definition).settle()
    takers = ("node_retry", "error_routed", "try_caught", "session_failed")
    assert [(type, node) for type, _, node, _ in machine.events if type in takers] == [
        ("node_retry", "first"),
        ("error_routed", "first"),
        ("try_caught", "try"),
        ("session_failed", ""),
        ("error_routed", "go"),
    ]
    assert machine.status == "completed"


def reviewing(cel, **fields):
    """Each of three children asks for a number, and computes with it."""
    child = pipeline(ask(answer={"n": "integer"}, outputs={"n": "n"}), assign("use", "x", cel), terminal("x"))
    fan = each("fan", "[0, 1, 2]", "go", mode="parallel", collect={"x": "xs"}, **fields)
    extra = [call("go", "kid", artifact_outputs={"x": "x"})]
    return pipeline(fan, terminal("xs"), extra=extra, subpipelines={"kid": child})


def test_an_error_that_nothing_takes_freezes_the_tree_and_a_repair_keeps_every_answer():
    machine = Machine(reviewing("6 / vars.n"), reload=True)
    machine.answer({"n": 2})
    last = machine.frames[1].wait.id
    machine.answer({"n": 0})
    assert (machine.status, machine.frames, machine.due) == ("failed", [], None)
    assert (machine.failure.name, machine.failure.node, machine.failure.session) == ("ExpressionError", "use", ":go")
    assert [it["node"] for _, it in machine.seen("session_failed")] == ["use", "fan"]

    assert machine.resume().status == "failed"
    machine.resume(reviewing("6 / (vars.n + 1)"))
    assert [frame.wait.id for frame in machine.frames] == [last]
    machine.answer({"n": 5})
    assert machine.artifacts == {"xs": [3, 6, 1]}
    assert len(machine.seen("step_opened")) == 3


def test_resume_runs_every_item_that_was_set_aside_and_no_other():
    machine = Machine(reviewing("6 / vars.n", cancel_on_error=False), reload=True)
    for n in (0, 3, 0):
        machine.answer({"n": n})
    before = len(machine.seen("stage_completed"))
    assert machine.resume(reviewing("-1", cancel_on_error=False)).artifacts == {"xs": [-1, 2, -1]}
    assert len(machine.seen("stage_completed")) == before + 2


def test_a_sequential_map_resumes_its_failed_items_in_turn():
    def definition(first):
        fan = each("fan", "[1, 2]", "first", cancel_on_error=False)
        return pipeline(fan, extra=chain(first, ask(directive="Do {{item}}.")))

    machine = Machine(definition(fail("first")), reload=True).resume(definition(sleep("first", 0)))
    for item in (1, 2):
        assert machine.directives == [f"Do {item}."]
        machine.answer()
    assert machine.status == "completed"


def test_resume_starts_with_fresh_retry_counts():
    machine = Machine(pipeline(stage("say", "LogStage"), fail(retry=[{"error_equals": ["*"]}]))).settle().resume()
    assert (len(machine.seen("log")), len(machine.seen("stage_failed"))) == (1, 6)


def test_a_misspelt_artifact_is_repaired_without_running_the_child_again():
    def definition(artifact):
        child = pipeline(ask(answer={"n": "integer"}, outputs={"n": "n"}), terminal("n"))
        return pipeline(call("go", "kid", artifact_outputs={"n": artifact}), terminal("n"), subpipelines={"kid": child})

    machine = Machine(definition("m"), reload=True)
    machine.answer({"n": 4})
    assert machine.failure.name == "ArtifactNotFoundError"
    assert machine.resume(definition("n")).artifacts == {"n": 4}


def test_a_failed_merge_is_repeated_without_its_branches():
    def definition(**declared):
        step = ask(answer={"n": "integer"}, outputs={"n": "n"})
        return pipeline(fork("fork", "ask", expose={"n": "m"}), terminal("m"), extra=[step], variables=declared)

    machine = Machine(definition(m="string"), reload=True)
    machine.answer({"n": 4})
    assert machine.failure.name == "TypeCheckError"
    assert machine.resume(definition(m="int")).artifacts == {"m": 4}


def test_time_spent_frozen_does_not_count_against_a_steps_deadline():
    def definition(second):
        return pipeline(fork("fork", "ask", "nap"), extra=[ask(timeoutSeconds=10), *chain(sleep("nap", 4), second)])

    machine = Machine(definition(fail("then")), reload=True).wait(4).wait(1000).resume(definition(sleep("then", 0)))
    assert (machine.nodes, machine.due) == (["ask"], machine.now + 6)


@pytest.mark.parametrize("node", [fail("renamed"), terminal(id="boom")])
def test_a_repair_is_refused_if_a_live_node_is_gone_or_has_another_type(node):
    def definition(node):
        return pipeline(call("go", "kid"), subpipelines={"kid": pipeline(node)})

    with pytest.raises(Refusal, match="'boom'") as refused:
        Machine(definition(fail())).resume(definition(node))
    assert refused.value.reason is Reason.VERSION_DOES_NOT_FIT


def test_a_repair_that_removes_a_deadline_leaves_the_step_open():
    def definition(step, other):
        return pipeline(fork("fork", "ask", "other"), extra=[step, other])

    machine = Machine(definition(ask(timeoutSeconds=10), fail("other")), reload=True)
    assert machine.resume(definition(ask(), sleep("other", 0))).wait(20).nodes == ["ask"]


def test_a_repair_cannot_add_a_branch_to_a_parallel_that_has_begun():
    nodes = [fail(), ask()]
    with pytest.raises(Refusal, match="number of branches"):
        Machine(pipeline(fork("fork", "boom"), extra=nodes[:1])).resume(
            pipeline(fork("fork", "boom", "ask"), extra=nodes)
        )
