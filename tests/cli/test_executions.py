"""The commands that drive executions, followed as their replies advise."""

import asyncio
import json
import os
import shlex
import signal
import socket

import pytest

from tests.support.certificates import issue_certificates
from tests.support.clients import REVIEW, environment, run
from tests.support.flows import ask, call, delivering, each, fail, lock, pipeline, stage, terminal
from tests.support.servers import WAYPOST, start_server

NESTED = pipeline(
    stage("seed", "SetValueStage", {"value": 1}, outputs={"value": "n"}),
    call("call", "child", inputs={"n": "n"}, artifact_outputs={"n": "n"}),
    terminal("n"),
    subpipelines={"child": pipeline(stage("inner", "LogStage"), terminal("n"))},
)


def next_command(ran, word="Next"):
    """The arguments of the command that a reply says to run."""
    return shlex.split(ran.out.partition(f"{word}: waypost ")[2].splitlines()[0])


async def test_a_newcomer_follows_the_replies_to_the_end(waypost):
    await waypost("put", REVIEW)
    started = await waypost("start", "review", '{"change": "[b]\\u001b]0;x\\u0007"}', "--label", "team=a")
    assert "Round 1: review [b]\\u001b]0;x\\u0007." in started.out
    *step, _ = next_command(started)
    assert "approved" in (await waypost(*step, '{"approved": 1}', code=1)).out
    assert 'Result: {"round":1}' in (await waypost(*step, "-", stdin='{"approved": true}')).out
    again = (await waypost(*step, '{"approved": true}', "--json")).json
    assert (again["replayed"], again["result"]) == (True, {"round": 1})
    assert again["id"] in (await waypost("executions", "list", "--label", "team=a", "--status", "completed")).out


async def test_fetch_unpacks_the_files_and_prints_no_url(waypost, user, tmp_path):
    execution = await user.start(await user.put(delivering(tmp_path / "out")))
    fetched = await waypost("fetch", execution.id)
    assert "http" not in fetched.out + fetched.err
    assert (tmp_path / "out/rules.md").read_text("utf-8") == "Будь добр.\n"
    assert ": completed" in (await waypost(*next_command(fetched))).out


async def test_the_advised_fetch_also_answers_but_not_if_it_failed_and_not_twice(waypost, user, tmp_path):
    (tmp_path / "out").symlink_to(tmp_path)
    started = await waypost("start", await user.put(delivering(tmp_path / "out")))
    assert "LINK_IN_THE_WAY" in (await waypost(*next_command(started), code=1)).err
    (tmp_path / "out").unlink()
    await waypost(*next_command(started), "--again", code=2)
    fetched = await waypost(*next_command(started))
    assert ("rules.md" in fetched.out, ": completed" in fetched.out) == (True, True)
    assert (tmp_path / "out/rules.md").read_text("utf-8") == "Будь добр.\n"
    assert "EXECUTION_ENDED" in (await waypost(*next_command(started), code=1)).err


async def test_a_script_gets_the_id_of_every_open_step_and_nothing_else(waypost, user):
    fan = each("fan", "vars.items", "ask", mode="parallel", next="done")
    name = await user.put({"entry": "fan", "nodes": [fan, ask(), terminal()]})
    execution = await user.start(name, {"items": list(range(20))})
    ids = (await waypost("current", execution.id, "--quiet")).out.splitlines()
    assert (len(set(ids)), ids[:16]) == (20, [step.id for step in execution.steps])
    assert (await waypost("current", execution.id, "-q", "--branch", "fan[1]")).out == f"{ids[1]}\n"
    await waypost("cancel", execution.id)
    assert (await waypost("current", execution.id, "-q", code=3)).out == ""


async def test_a_lock_is_approved_a_failure_repaired_and_the_rest_cancelled(waypost, user):
    name = await user.put(pipeline(lock(), fail("work", "typo"), ask("last"), terminal()))
    execution = await user.start(name)
    failed = await waypost("approve", execution.id, "--step", execution.steps[0].id, code=3)
    assert "RuntimeError: typo" in failed.out
    await user.put(pipeline(lock(), stage("work", "LogStage"), ask("last"), terminal()), name)
    assert "at last" in (await waypost(*next_command(failed, "Then")[:-1], "2")).out
    assert (await waypost("executions", "show", execution.id, "--json")).json["positions"][0]["node_id"] == "last"
    assert ": cancelled" in (await waypost("cancel", execution.id)).out
    assert "EXECUTION_ENDED" in (await waypost("step", execution.id, code=1)).err


async def test_watch_indents_by_depth(waypost, user):
    execution = await user.start(await user.put(NESTED))
    lines = (await waypost("watch", execution.id)).out.splitlines()
    root, child = (line.index("stage_started") for line in lines if "stage_started" in line)
    assert child == root + 2


async def test_debug_breaks_inside_a_child_and_edits_its_frame(waypost, user):
    execution = await user.start(await user.put(NESTED), debug=True)
    ran = await waypost("debug", execution.id, stdin="s\nb inner\nc\nstep x\nset n {broken\nset n 5\nhelp\nc\n")
    expected = ("Paused before call", "Paused before inner in child", "whole number", "INVALID_JSON", "  n = 5")
    assert [text for text in (*expected, 'Artifacts: {"n":5}') if text not in ran.out] == [], ran.out


async def test_the_debugger_says_how_to_see_a_file_source_that_it_leaves_out(waypost, user):
    execution = await user.start(await user.put(delivering("out")))
    first, _, asked = (await waypost("debug", execution.id, stdin="vars rules\n")).out.partition("  rules = ")
    assert ("`vars rules`" in first, "Будь добр" in first, "Будь добр" in asked) == (True, False, True)


async def test_a_look_at_a_failure_in_the_debugger_does_not_hold_up_the_resume(waypost, user):
    check = stage("check", "AssertStage", {"condition": "vars.ok"}, vars=["ok"])
    execution = await user.start(await user.put(pipeline(check, ask("last"), terminal())), {"ok": False})
    failed = await waypost("debug", execution.id, stdin="set ok true\nquit\n")
    assert "at last" in (await waypost(*next_command(failed))).out


async def test_exit_codes_tell_the_kinds_of_failure_apart(waypost):
    assert (await waypost("start", "absent", "--json", code=4)).json["error"]["reason"] == "WORKFLOW_NOT_FOUND"
    assert "NAME=VALUE" in (await waypost("start", "x", "--label", "team", code=2)).err
    assert "not a number" in (await waypost("start", "x", "--wait", "nan", code=2)).err
    assert "UTF-8" in (await waypost("start", b"\xff", code=2)).err
    assert "WAYPOST_KEY" in (await waypost("start", "x", "--key", "", code=5)).err
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        ran = await run(WAYPOST, "start", "x", "--address", address, "--timeout", "0.2", "--json", code=6)
    assert address in json.dumps(ran.json)


async def test_ctrl_c_ends_a_watch_quietly_with_its_own_code(user):
    execution = await user.start(await user.put(pipeline(ask(), terminal())))
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        WAYPOST, "watch", execution.id, env=os.environ | environment(user), **pipes
    )
    await process.stdout.readline()
    process.send_signal(signal.SIGINT)
    _, errors = await process.communicate()
    assert (process.returncode, errors) == (130, b"")


async def test_a_missing_worker_is_named(waypost, user):
    await waypost("stages", "register", "count_words")
    started = await waypost("start", await user.put(pipeline(stage("work", "count_words"), terminal())), "--wait", "0")
    command, execution = next_command(started)
    later = [await waypost(command, execution, "--wait", "0"), await waypost("executions", "show", execution)]
    assert all("running, waiting for a worker of count_words" in ran.out for ran in (started, *later))


async def test_the_end_of_a_branch_leads_to_the_other_branches(waypost, user):
    fan = each("fan", "[1, 2]", "ask", mode="parallel", next="done")
    execution = await user.start(await user.put({"entry": "fan", "nodes": [fan, ask(), terminal()]}))
    answered = await waypost("step", execution.id, "--step", execution.steps[0].id, "--branch", "fan[0]")
    assert next_command(answered) == ["current", execution.id]


async def test_a_failure_leads_to_the_corrected_version_once_there_is_one(waypost, user):
    name = await user.put(pipeline(fail("work"), terminal()))
    execution = await user.start(name)
    await user.put(pipeline(stage("work", "LogStage"), terminal()), name)
    failed = await waypost("resume", execution.id, code=3)
    assert "NEW_VERSION" not in failed.out
    assert ": completed" in (await waypost(*next_command(failed))).out


@pytest.mark.parametrize(("node", "wrong", "right"), [(lock(), "step", "approve"), (ask(), "approve", "step")])
async def test_the_wrong_command_for_a_step_leads_to_the_right_one(waypost, user, node, wrong, right):
    execution = await user.start(await user.put(pipeline(node, terminal())))
    for chosen in ((), ("--step", execution.steps[0].id)):
        refused = await waypost(wrong, execution.id, *chosen, code=1)
        assert f"waypost {right} {execution.id} --step {execution.steps[0].id}" in refused.err


async def test_a_failed_execution_says_so_and_how_to_resume_however_its_step_is_named(waypost, user):
    fan = each("fan", "[1, 2]", "ask", mode="parallel", next="done")
    execution = await user.start(
        await user.put({"entry": "fan", "nodes": [fan, ask(next="boom"), fail(message="typo"), terminal()]})
    )
    await user.answer(execution, {})
    sibling = ("--step", execution.steps[1].id)
    for command, *options in (["step", "--branch", "fan[1]"], ["step"], ["step", *sibling], ["approve"], ["fetch"]):
        error = (await waypost(command, execution.id, *options, "--json", code=1)).json["error"]
        assert error["reason"] == "EXECUTION_FAILED"
        assert "RuntimeError: typo" in error["message"]
        assert f"Next: waypost resume {execution.id}\n" in error["message"]


async def test_a_resume_with_a_request_id_runs_the_failed_node_once(waypost, user):
    execution = await user.start(await user.put(pipeline(fail(), terminal())))
    for _ in range(2):
        await waypost("resume", execution.id, "--request-id", "first", code=3)
    assert [event.type for event in await user.events(execution)].count("session_resumed") == 1


async def test_input_that_is_no_json_gets_the_likely_cause(waypost, tmp_path):
    (tmp_path / "ans.json").write_text("\n")
    assert "did you mean @ans.json?" in (await waypost("step", "id", "ans.json", cwd=tmp_path, code=2)).err
    assert "give a JSON object" in (await waypost("start", "release", "version=1.2", code=2)).err
    assert "ans.json is empty" in (await waypost("start", "release", "@ans.json", cwd=tmp_path, code=1)).err


@pytest.mark.parametrize(
    "locale", [{"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"PYTHONIOENCODING": "cp1252"}]
)
async def test_output_is_utf_8_in_any_locale(user, locale):
    name = await user.put(pipeline(ask(directive="Café?"), terminal()))
    ran = await run(WAYPOST, "start", name, "--json", env=environment(user) | locale)
    assert ran.json["steps"][0]["directive"] == "Café?"


async def test_the_debugger_tells_a_failure_once_and_does_not_pretend_to_run_it(waypost, user):
    execution = await user.start(await user.put(pipeline(fail(), terminal())), {"n": 1})
    out = (await waypost("debug", execution.id, stdin="set m 2\nbreak\ncontinue\nstep\n")).out
    texts = ("Error at", "n = 1", "m = 2", "Breakpoints: none", "nothing ran")
    assert [out.count(text) for text in texts] == [1, 1, 1, 1, 2], out


async def test_a_wrong_kind_of_address_gets_its_remedy_and_none_of_grpcs_log(server, tmp_path):
    async def errors(address, *options, code=6, **env):
        return (
            await run(WAYPOST, "start", "x", "--address", address, "--timeout", "1", *options, env=env, code=code)
        ).err

    made = issue_certificates(tmp_path, "waypost.example")
    async with start_server(server.database_url, tls_cert=made.cert, tls_key=made.key) as secure:
        told = {
            "write tls://": await errors(secure.grpc_address),
            "authority with --ca-file": await errors(f"tls://{secure.grpc_address}"),
            "use the host name": await errors(secure.grpc_address, "--ca-file", made.root),
            "drop tls://": await errors(f"tls://{server.grpc_address}"),
            "drop http://": await errors(f"http://{server.grpc_address}", code=1),
        }
    for remedy, text in told.items():
        assert (remedy in text, "running there" in text, ".cc:" in text) == (True, False, False), text
    assert ".cc:" in await errors(f"tls://{server.grpc_address}", GRPC_VERBOSITY="info")
