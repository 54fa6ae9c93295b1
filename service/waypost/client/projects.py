"""Projects, their folders, containers and permissions."""

from collections.abc import AsyncIterator

from waypost.client.models import (
    ConfirmWorkspaceResponse,
    ContainerState,
    ConvertProjectResponse,
    Permissions,
    Project,
    ProjectMode,
    StartContainerResponse,
)
from waypost.client.transport import Transport
from waypost.client.wire import new_request_id, read, read_pages, to_enum
from waypost.v1 import project_pb2 as pb
from waypost.v1.project_pb2_grpc import ProjectServiceStub


class Projects:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._stub = ProjectServiceStub(transport.channel)

    async def create(self, name: str, mode: ProjectMode = "container", workspace_path: str = "") -> Project:
        """The folder need not exist."""
        request = pb.CreateProjectRequest(
            name=name, mode=to_enum("project_mode", mode), workspace_path=workspace_path, request_id=new_request_id()
        )
        return read(Project, (await self._transport.call(self._stub.CreateProject, request)).project)

    async def get(self, project_id: str) -> Project:
        request = pb.GetProjectRequest(project_id=project_id)
        return read(Project, (await self._transport.call(self._stub.GetProject, request)).project)

    def list(self) -> AsyncIterator[Project]:
        return read_pages(Project, self._transport.pages(self._stub.ListProjects, pb.ListProjectsRequest()), "projects")

    async def delete(self, project_id: str) -> None:
        request = pb.DeleteProjectRequest(project_id=project_id, request_id=new_request_id())
        await self._transport.call(self._stub.DeleteProject, request)

    async def decide_image(self, project_id: str, image: str) -> Project:
        request = pb.DecideImageRequest(project_id=project_id, image=image)
        return read(Project, (await self._transport.call(self._stub.DecideImage, request)).project)

    async def start_container(self, project_id: str) -> StartContainerResponse:
        """The reply has either a `mount` or a `failure`."""
        request = pb.StartContainerRequest(project_id=project_id)
        return read(StartContainerResponse, await self._transport.call(self._stub.StartContainer, request))

    async def report_container(self, project_id: str, state: ContainerState, reason: str = "") -> Project:
        request = pb.ReportContainerRequest(
            project_id=project_id, state=to_enum("container_state", state), reason=reason
        )
        return read(Project, (await self._transport.call(self._stub.ReportContainer, request)).project)

    async def convert(self, project_id: str, mode: ProjectMode, workspace_path: str = "") -> ConvertProjectResponse:
        request = pb.ConvertProjectRequest(
            project_id=project_id, mode=to_enum("project_mode", mode), workspace_path=workspace_path
        )
        return read(ConvertProjectResponse, await self._transport.call(self._stub.ConvertProject, request))

    async def confirm_workspace(
        self, project_id: str, workspace_path: str, revision: int = 0
    ) -> ConfirmWorkspaceResponse:
        request = pb.ConfirmWorkspaceRequest(project_id=project_id, workspace_path=workspace_path, revision=revision)
        return read(ConfirmWorkspaceResponse, await self._transport.call(self._stub.ConfirmWorkspace, request))

    async def get_permissions(self, project_id: str) -> Permissions:
        request = pb.GetPermissionsRequest(project_id=project_id)
        return _permissions(await self._transport.call(self._stub.GetPermissions, request))

    async def set_permissions(self, project_id: str, permissions: Permissions) -> Permissions:
        rules = pb.Permissions(allow=permissions.allow, deny=permissions.deny, ask=permissions.ask)
        request = pb.SetPermissionsRequest(project_id=project_id, permissions=rules, etag=permissions.etag)
        return _permissions(await self._transport.call(self._stub.SetPermissions, request))


def _permissions(response: pb.GetPermissionsResponse | pb.SetPermissionsResponse) -> Permissions:
    permissions = read(Permissions, response.permissions)
    permissions.etag = response.etag
    return permissions
