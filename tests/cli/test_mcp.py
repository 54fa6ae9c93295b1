import json
import re

import mcp

from tests.support.clients import DEMO, environment
from tests.support.flows import ask, fail, notify, pipeline, sleep, terminal
from tests.support.servers import WAYPOST
from waypost.cli.mcp import build_server
from waypost.client import Client


async def call(host, tool, is_error=False, **arguments):
    result = await host.call_tool(tool, arguments)
    assert result.is_error == is_error, result
    [block] = result.content
    return block.text


def advised(reply):
    """The arguments of the `step` call that a reply says to make."""
    return json.loads(re.findall(r"call step\((.*)\)", reply)[-1].replace(',"input":YOUR_ANSWER', ""))


async def test_a_host_runs_a_whole_flow_over_stdio(user):
    await user.put(json.loads(DEMO.read_text()), "bootstrap")
    project = (await user("Project.CreateProject", name="shop")).project
    async with mcp.Client(mcp.StdioServerParameters(command=WAYPOST, args=["mcp"], env=environment(user))) as host:
        assert {tool.name for tool in (await host.list_tools()).tools} == {"list", "start", "step", "session"}
        assert "bootstrap" in await call(host, "list")
        step = advised(await call(host, "start", workflow="bootstrap", projectId=project.id))
        assert "same stepId" in await call(host, "step", is_error=True, **step, input={"image": 1})

        answer = {"image": "alpine", "workspace_path": project.root, "action": "edit"}
        shown = await call(host, "step", **step, input=answer)
        again = await call(host, "session", action="current_step")
        assert (advised(again), "curl" in again, again != shown) == (advised(shown), True, True)
        files = await host.call_tool("session", {"action": "materialize", "executionId": step["executionId"]})
        paths = [block.text.partition("\n")[0] for block in files.content]
        assert paths == ["process-id.txt", "house-rules.md", "plans/.keep"]
        assert "Work in alpine." in files.content[1].text

        step = advised(await call(host, "step", **advised(shown)))
        ended = await call(host, "step", **step, input={"summary": "Rename it"})
        assert 'Artifacts: {"image":"alpine","summary":"Rename it"}' in ended


async def test_a_reply_waits_for_automatic_work_and_shows_each_notification_once(user):
    nap = [notify("before", "Dozing"), sleep("nap", 0.2), notify("after", "Awake")]
    name = await user.put(pipeline(*nap, ask("up", "Get up."), terminal()))
    async with Client(user.server.grpc_address, user.key) as client, mcp.Client(build_server(client)) as host:
        reply = await call(host, "start", workflow=name)
    assert (re.findall("Notification: (.*)", reply), "Get up." in reply) == (["Dozing", "Awake"], True)


async def test_a_model_that_is_lost_or_refused_is_told_what_to_do(user):
    execution = await user.start(await user.put(pipeline(fail("work"), terminal())))
    async with Client(user.server.grpc_address, user.key) as client, mcp.Client(build_server(client)) as host:
        assert execution.id in await call(host, "session", is_error=True, action="current_step")
        assert "WORKFLOW_NOT_FOUND" in await call(host, "start", is_error=True, workflow="absent")
        assert '"action":"resume"' in await call(host, "session", action="resume", executionId=execution.id)
        assert "needs executionId" in await call(host, "session", is_error=True, action="cancel")
        assert "has ended" in await call(host, "session", action="cancel", executionId=execution.id)


async def test_an_answer_under_a_wrong_name_is_refused_and_not_sent_as_none(user):
    name = await user.put(pipeline(ask("only"), terminal()))
    async with Client(user.server.grpc_address, user.key) as client, mcp.Client(build_server(client)) as host:
        step = advised(await call(host, "start", workflow=name))
        assert "'answer'" in await call(host, "step", is_error=True, **step, answer={"a": 1})
        assert advised(await call(host, "session", action="current_step")) == step
