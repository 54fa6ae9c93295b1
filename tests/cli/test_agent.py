"""`waypost agent`: what its command is given, what is taken from it, and how it is stopped."""

import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import pytest

from tests.support.clients import run
from tests.support.pools import NUMBER, ask, deliver, pool_key, start, stopped
from tests.support.servers import WAYPOST
from tests.support.waiting import eventually
from waypost.cli.agent_files import last_value
from waypost.client import Client

# It and its child ignore SIGTERM if asked to, and hold a named pipe open for as long as either lives.
LINGERING = 'trap "$1" TERM; exec 3>"$OUT/alive"; sleep 600 & echo began >&3; wait'


@pytest.fixture
async def client(user):
    async with Client(user.server.grpc_address, user.key) as client:
        yield client


@pytest.fixture
async def agent(user, tmp_path):
    key = await pool_key(user)
    (tmp_path / "tmp").mkdir()

    @asynccontextmanager
    async def running(*arguments):
        env = {"WAYPOST_ADDRESS": user.server.grpc_address, "WAYPOST_KEY": key, "COPY": f"Bearer {key}"}
        env |= {"OUT": str(tmp_path), "TMPDIR": str(tmp_path / "tmp"), "npm_config_@scope:name": "kept"}
        command = (WAYPOST, "agent", "--queue", "q", *arguments)
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | env, cwd=tmp_path)
        try:
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
            await asyncio.wait_for(process.wait(), 30)

    running.key = key
    return running


@pytest.fixture
def pipe(tmp_path):
    """Gives what is in the pipe of LINGERING: None while it is held open, and empty once nothing holds it."""
    os.mkfifo(tmp_path / "alive")
    with open(os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        yield lambda: file.read(100)


async def test_the_command_gets_the_step_as_text_and_never_the_key(client, agent, tmp_path):
    directive = f"Count $(touch {tmp_path}/ran) `touch {tmp_path}/ran` 'é\" $HOME."
    script = """cat >"$OUT/prompt"; env >"$OUT/env"; cp -R . "$OUT/folder"; echo "$1" >"$OUT/argument"
        echo 'Here it is:'; echo '```json'; echo '{"n": 1}'; echo '```'"""
    execution = await start(client, deliver(base="~/skills"), ask(directive=directive))
    async with agent("--", "sh", "-c", script, "sh", "$HOME *") as process:
        assert (await stopped(client, execution)).artifacts == {"ask": {"n": 1}}
    prompt = (tmp_path / "prompt").read_text()
    assert prompt.startswith(directive) and json.dumps(NUMBER["required"][0]) in prompt and "~/skills" in prompt
    assert (tmp_path / "folder/.waypost/directive.md").read_text() == directive
    assert json.loads((tmp_path / "folder/.waypost/schema.json").read_text())["required"] == ["n"]
    assert (tmp_path / "folder/skills/a.txt").read_text() == "deliver"
    assert (tmp_path / "argument").read_text() == "$HOME *\n"
    assert f"WAYPOST_EXECUTION_ID={execution.id}" in (tmp_path / "env").read_text()
    assert [it for it in tmp_path.rglob("*") if it.is_file() and agent.key in it.read_text()] == []
    assert (process.returncode, (tmp_path / "ran").exists(), list((tmp_path / "tmp").iterdir())) == (0, False, [])


async def test_the_command_gets_a_variable_that_no_shell_could_name(client, agent):
    script = """import json, os; print(json.dumps({"n": len(os.environ["npm_config_@scope:name"])}))"""
    execution = await start(client, ask())
    async with agent("--", sys.executable, "-c", script):
        assert (await stopped(client, execution)).artifacts == {"ask": {"n": 4}}


async def test_a_broken_pipe_ends_a_program_of_the_command(client, agent):
    script = """sh -c 'kill -s PIPE $$'; printf '{"n": %d}' $?"""
    execution = await start(client, ask())
    async with agent("--", "sh", "-c", script):
        assert (await stopped(client, execution)).artifacts == {"ask": {"n": 128 + signal.SIGPIPE}}


async def test_failures_go_back_to_the_command_and_its_files_are_attached(client, agent, tmp_path):
    (tmp_path / "outside").write_text('{"n": 0}')
    script = """cat >"$OUT/prompt$WAYPOST_TRY"; answer=$WAYPOST_ANSWER_FILE; echo 'some words'
        case $WAYPOST_TRY in
            1) echo '{"n": 0}' >"$answer"; exit 7;;
            2) ;;
            3) ln -s "$OUT/outside" "$answer";;
            4) : >"$answer";;
            5) echo '{"n": ' >"$answer";;
            6) mkdir .waypost/attachments/report; echo found >.waypost/attachments/report/a; echo '{"n": "x"}';;
            7) printf '\\357\\273\\277{"n": 7}\\r\\n' >"$answer"; echo '{"n": 0}';;
        esac"""
    attachments = {"report": {"description": "Your findings"}, "extra": {"description": "More", "optional": True}}
    execution = await start(client, ask(attachments=attachments))
    async with agent("--tries", "7", "--", "sh", "-c", script):
        assert (await stopped(client, execution)).artifacts == {"ask": {"n": 7}}
    assert ".waypost/attachments/report: Your findings" in (tmp_path / "prompt1").read_text()
    told = [(tmp_path / f"prompt{number}").read_text().partition("Mend this:")[2] for number in range(2, 8)]
    expected = ["exited with 7", "no answer was found", "symbolic link", "is empty", "JSON", "$.n"]
    assert [part in text for part, text in zip(expected, told, strict=True)] == [True] * 6, told
    [entry] = [entry async for entry in client.history(execution.id)]
    await client.download(execution.id, entry.attachments["report"], tmp_path / "got")
    assert (tmp_path / "got/a").read_text() == "found\n"


async def test_one_steps_answer_and_attachments_never_pass_for_the_next_ones(client, agent):
    script = """case $WAYPOST_NODE_ID in
            one) echo '{"n": 1}' >.waypost/answer.json; touch .waypost/attachments/report kept;;
            two) test -e kept && test ! -e .waypost/attachments/report && echo '{"n": 2}';;
            list) printf '[\\n1\\n]';;
            plain) echo '{"words": "that no schema asks for"}';;
        esac"""
    report = {"attachments": {"report": {"description": "Findings", "optional": True}}}
    plain = {"id": "plain", "type": "agent-directive", "directive": "Tidy up."}
    execution = await start(client, ask("one", **report), ask("two"), ask("list", inputSchema={"type": "array"}), plain)
    async with agent("--tries", "1", "--", "sh", "-c", script):
        artifacts = (await stopped(client, execution)).artifacts
    assert artifacts == {"one": {"n": 1}, "two": {"n": 2}, "list": [1], "plain": {}}


async def test_a_withdrawn_step_stops_the_whole_group_even_if_it_ignores_sigterm(client, agent, pipe, tmp_path):
    execution = await start(client, ask())
    async with agent("--", "sh", "-c", LINGERING, "sh", "") as process:
        await eventually(pipe)
        await client.cancel(execution.id)
        await eventually(lambda: pipe() == b"" and not list((tmp_path / "tmp").iterdir()))
        assert process.returncode is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_stops_the_group_and_releases_the_claim(client, agent, pipe, number):
    await start(client, ask(maxLostClaims=1))
    async with agent("--", "sh", "-c", LINGERING, "sh", "-") as process:
        await eventually(pipe)
        process.send_signal(number)
        assert await process.wait() == 0
    await eventually(lambda: pipe() == b"", 5)
    assert await asyncio.wait_for(client.claims.take("q"), 5)


async def test_a_command_is_guarded_from_its_first_instant(client, agent, pipe):
    await start(client, ask())
    script = 'exec 3>"$OUT/alive"; echo began >&3; kill -s KILL $PPID; sleep 600'
    async with agent("--", "sh", "-c", script):
        await eventually(pipe)
        await eventually(lambda: pipe() == b"", 5)


async def test_the_command_does_not_outlive_a_killed_agent(client, agent, pipe):
    await start(client, ask())
    async with agent("--", "sh", "-c", LINGERING, "sh", "") as process:
        await eventually(pipe)
        process.kill()
        await eventually(lambda: pipe() == b"", 5)


async def test_a_script_that_the_fresh_folder_would_lack_is_refused_before_any_claim(waypost, tmp_path):
    (tmp_path / "my script.sh").touch()
    ran = await waypost("agent", "--queue", "q", "--", "sh", "-e", "my script.sh", cwd=tmp_path, code=2)
    assert f"write '{tmp_path}/my script.sh'" in ran.err


async def test_a_child_that_the_command_leaves_is_stopped(client, agent, pipe):
    execution = await start(client, ask())
    async with agent("--", "sh", "-c", LINGERING.replace("wait", """echo '{"n": 1}'"""), "sh", "-"):
        assert (await stopped(client, execution)).status == "completed"
        assert pipe() == b"began\n"
        await eventually(lambda: pipe() == b"", 5)


async def test_a_missing_program_and_a_key_that_the_command_could_see_are_refused(waypost, user):
    for arguments, words in (
        (["--", "no-such-program"], "is not a program"),
        (["--key", user.key, "--", sys.executable], "set WAYPOST_KEY"),
        (["--", sys.executable, f"--token={user.key}"], "hold the pool's key"),
    ):
        ran = await waypost("agent", "--queue", "q", *arguments, code=2)
        assert (words in ran.err, user.key in ran.err) == (True, False)
    env = {"WAYPOST_ADDRESS": user.server.grpc_address}
    assert "no key" in (await run(WAYPOST, "agent", "--queue", "q", "--", "cat", env=env, code=5)).err


async def test_a_queue_that_the_key_may_not_use_is_named_and_ends_the_agent(user):
    env = {"WAYPOST_ADDRESS": user.server.grpc_address, "WAYPOST_KEY": await pool_key(user)}
    ran = await run(WAYPOST, "agent", "--queue", "q", "--queue", "typo", "--", "cat", env=env, code=5)
    assert "may not use the queue 'typo'; it is narrowed to 'q'" in ran.err


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
async def test_the_agents_process_is_closed_to_others_of_its_user():
    is_dumpable = "print(ctypes.CDLL(None).prctl(3))"
    script = f"import ctypes, waypost.cli.agent as it; {is_dumpable}; it.close_own_memory(); {is_dumpable}"
    assert (await run(sys.executable, "-c", script)).out.split() == ["1", "0"]


@pytest.mark.parametrize(
    ("printed", "answer"),
    [
        ('{"a": 1}\n', '{"a": 1}'),
        ('{"old": 1}\nThen:\n{\n"a": [\n{"b": 2}\n]\n}', '{\n"a": [\n{"b": 2}\n]\n}'),
        ('Done.\r\n```json\r\n{"a": 1}\r\n```\r\n', '{"a": 1}'),
        ('I chose\n"yes"\n', '"yes"'),
        ('{"a": 1}\nOn second thoughts, no.', ""),
        ("[" * 100_000, ""),
        ("", ""),
    ],
    ids=range(7),
)
def test_the_answer_is_the_json_that_ends_the_output(printed, answer):
    assert last_value(printed) == answer
