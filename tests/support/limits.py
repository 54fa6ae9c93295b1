"""What the tests of limits share: large values, and short ways to put them to a server."""

import json

from tests.support.flows import (
    flow,
    stage,
)
from tests.support.users import TIMEOUT, outcome
from waypost.v1.workflow_pb2 import PutWorkflowRequest
from waypost.v1.workflow_pb2_grpc import WorkflowServiceStub

MAX_CALLS = 40
OPEN = {"type": "object", "properties": {"value": {}}}


async def run(user, definition, variables=None, policy=None):
    return await user.start(await user.put(definition, policy=policy), variables)


async def errors(user, definition):
    text = definition if isinstance(definition, str) else json.dumps(definition)
    report = await user("Workflow.ValidateWorkflow", definition_json=text)
    return "" if report.valid else " ".join(f"{it.field}: {it.message}" for it in report.issues)


async def put_sized(user, name, size):
    """Through the generated stub: a User reads each field once more, which is slow for one so large."""
    text = json.dumps(flow(metadata={"pad": "@"}))
    request = PutWorkflowRequest(name=name, definition_json=text.replace("@", "x" * (size - len(text) + 1)))
    return await outcome(
        WorkflowServiceStub(user.channel).PutWorkflow(request, metadata=user.metadata, timeout=TIMEOUT)
    )


def text_of(size, id="make", variable="big"):
    """A node that makes a text of this size."""
    return stage(id, "TemplateStage", {"template": f"{{x:x>{size}}}", "x": ""}, outputs={"value": variable})
