"""A project, as a test's user handles it."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.support.users import User
from waypost.v1.project_pb2 import ContainerState


def fresh_folder(server):
    """A path below the base that does not exist."""
    return Path(server.settings.projects_base, uuid.uuid4().hex)


def at(mode, path=""):
    return {"mode": f"PROJECT_MODE_{mode.upper()}", "workspace_path": str(path)}


def state(project):
    return ContainerState.Name(project.container.state).removeprefix("CONTAINER_STATE_").lower()


async def new_project(user, mode="container", path=""):
    made = await user("Project.CreateProject", name=uuid.uuid4().hex, **at(mode, path))
    return Handle(user, made.project.id)


@dataclass(frozen=True)
class Handle:
    user: User
    id: str

    async def __call__(self, method, **fields):
        return await self.user(f"Project.{method}", project_id=self.id, **fields)

    async def refusal(self, method, **fields):
        return await self.user.refusal(f"Project.{method}", project_id=self.id, **fields)

    def on(self, server):
        return Handle(self.user.on(server), self.id)

    async def get(self):
        return (await self("GetProject")).project

    async def start(self):
        await self("DecideImage", image="python:3.12")
        return await self("StartContainer")

    async def denied(self):
        return list((await self("GetPermissions")).permissions.deny)
