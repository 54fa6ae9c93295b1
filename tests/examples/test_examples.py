"""Each example runs, and the published schema is current."""

import json
import re
import shutil
import sys

import jsonschema_rs
import pytest

from tests.support.clients import DEMO, REVIEW, ROOT, environment, run
from waypost.definition.schema import workflow_schema

EXAMPLES = ROOT / "examples"
WORKFLOWS = [DEMO, *(path for path in EXAMPLES.glob("**/*.json") if EXAMPLES / "node" not in path.parents)]
SCHEMA = json.loads((ROOT / "docs/workflow.schema.json").read_text())


def test_the_published_schema_is_current():
    assert workflow_schema() == SCHEMA, "run: waypost schema > docs/workflow.schema.json"


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_the_schema_accepts_an_example_and_refuses_it_with_a_typo(path):
    document = json.loads(path.read_text())
    jsonschema_rs.validate(SCHEMA, document)
    document["nodes"][0]["type"] += "x"
    assert not jsonschema_rs.is_valid(SCHEMA, document)


async def test_the_agent_loop_runs_to_the_end(user):
    await user.put(json.loads(REVIEW.read_text()), "review")
    ran = await run(sys.executable, EXAMPLES / "agent.py", env=environment(user))
    assert ran.out.endswith("Round 2: review the login fix.\ncompleted {'round': 2}\n")


async def test_each_agent_of_the_fan_out_follows_its_own_branch(user):
    ran = await run(sys.executable, EXAMPLES / "fanout/run.py", env=environment(user))
    assert "fan[1]: Grade login.py, which has 3 faults." in ran.out
    assert ran.out.endswith("completed {'grades': ['good', 'poor', 'good']}\n")


async def test_the_worker_demo_survives_a_killed_worker():
    ran = await run(sys.executable, EXAMPLES / "worker/demo.py")
    [(first, key), (second, same_key)] = re.findall(r"delivery (\d), key (.+)", ran.out)
    assert (first, second, key) == ("1", "2", same_key)
    assert "completed: {'words': 5, 'page': '/durable-work'}, pages charged: 1" in ran.out


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
async def test_node_drives_the_demo_flow_from_the_protos(user):
    await run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", cwd=EXAMPLES / "node")
    ran = await run("node", EXAMPLES / "node/demo.js", env=environment(user))
    assert "deliver: house-rules.md plans process-id.txt" in ran.out
    assert 'EXECUTION_STATUS_COMPLETED {"status":"ready"}' in ran.out


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
async def test_grpcurl_runs_a_workflow_through_reflection(user):
    await user.put(json.loads(REVIEW.read_text()), "review")
    ran = await run("sh", EXAMPLES / "grpcurl.sh", env=environment(user))
    expected = ("waypost.v1.TaskService", "SERVING", "EXECUTION_STATUS_COMPLETED", "session_completed")
    assert [text for text in expected if text not in ran.out] == []
