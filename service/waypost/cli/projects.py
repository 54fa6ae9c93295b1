"""Commands for projects, their folders and their permissions."""

from typing import Annotated

import typer

from waypost.cli.commands import remote
from waypost.cli.output import CommandError, ExitCode, Reply, one_line, table
from waypost.client import Client, Permissions, Project
from waypost.client.models import ContainerState, ProjectMode

projects = typer.Typer(help="Manage projects and their folders.")

Which = Annotated[str, typer.Argument(help="The project's name or id.")]
Folder = Annotated[str, typer.Option(help="An absolute path, for mounted and runner projects. It need not exist.")]
Rules = Annotated[list[str] | None, typer.Option(help="A rule such as 'Terminal(npm test:*)'. May be repeated.")]


async def find_project(client: Client, name_or_id: str) -> str:
    async for project in client.projects.list():
        if name_or_id in (project.name, project.id):
            return project.id
    advice = f"there is no project {name_or_id!r}; see `waypost projects list`"
    raise CommandError("PROJECT_NOT_FOUND", advice, ExitCode.NOT_FOUND)


@projects.command()
@remote
async def create(
    client: Client,
    name: Annotated[str, typer.Argument(help="The project's name.")],
    mode: Annotated[ProjectMode, typer.Option(help="Who owns the folder.")] = "container",
    path: Folder = "",
) -> Reply:
    """Create a project. Its folder is made when it is first needed."""
    return _reply(await client.projects.create(name, mode, path))


@projects.command("list")
@remote
async def list_projects(client: Client) -> Reply:
    """List projects."""
    found = [project async for project in client.projects.list()]
    rows = ((each.id, each.name, each.mode, each.root, each.workspace_verified_at or "not yet") for each in found)
    return Reply(found, table(("ID", "NAME", "MODE", "FOLDER", "CONFIRMED"), rows, "No projects."))


@projects.command()
@remote
async def show(client: Client, project: Which) -> Reply:
    """Show a project, and whether its folder is confirmed."""
    return _reply(await client.projects.get(await find_project(client, project)))


@projects.command()
@remote
async def delete(client: Client, project: Which) -> Reply:
    """Forget a project. No file is removed."""
    await client.projects.delete(await find_project(client, project))
    return Reply({"deleted": project}, f"Deleted {project}. Its files stay.")


@projects.command()
@remote
async def image(
    client: Client, project: Which, image: Annotated[str, typer.Argument(help="Such as python:3.12-slim.")]
) -> Reply:
    """Decide the container image."""
    return _reply(await client.projects.decide_image(await find_project(client, project), image))


@projects.command()
@remote
async def start(client: Client, project: Which) -> Reply:
    """Make the folder, and print the mount for your container runtime."""
    started = await client.projects.start_container(await find_project(client, project))
    if mount := started.mount:
        return Reply(started, f"{_describe(started.project)}\nMount {mount.source} at {mount.target}.")
    return Reply(started, _describe(started.project), ExitCode.REFUSED)


@projects.command()
@remote
async def report(
    client: Client,
    project: Which,
    state: Annotated[ContainerState, typer.Argument(help="What the container runtime saw.")],
    reason: Annotated[str, typer.Option(help="Needed with `failed`.")] = "",
) -> Reply:
    """Record the container's state."""
    return _reply(await client.projects.report_container(await find_project(client, project), state, reason))


@projects.command()
@remote
async def convert(
    client: Client, project: Which, mode: Annotated[ProjectMode, typer.Option(help="The new mode.")], path: Folder = ""
) -> Reply:
    """Change the mode or the folder. Only permissions.json moves."""
    converted = await client.projects.convert(await find_project(client, project), mode, path)
    left = converted.previous_root and f"\nIts other files stay in {converted.previous_root}."
    return Reply(converted, _describe(converted.project) + left)


@projects.command()
@remote
async def confirm(
    client: Client, project: Which, path: Annotated[str, typer.Argument(help="The folder that the runner saw.")]
) -> Reply:
    """Confirm a runner project's folder."""
    confirmed = await client.projects.confirm_workspace(await find_project(client, project), path)
    return Reply(confirmed, _describe(confirmed.project))


@projects.command()
@remote
async def permissions(
    client: Client,
    project: Which,
    allow: Rules = None,
    deny: Rules = None,
    ask: Rules = None,
    remove: Annotated[list[str] | None, typer.Option(help="A rule to take out of every list.")] = None,
) -> Reply:
    """Show the project's permissions, or add and remove rules."""
    project_id = await find_project(client, project)
    rules = await client.projects.get_permissions(project_id)

    def edited(old: list[str], added: list[str] | None) -> list[str]:
        return list(dict.fromkeys([*(rule for rule in old if rule not in (remove or ())), *(added or ())]))

    if allow or deny or ask or remove:
        wanted = Permissions(edited(rules.allow, allow), edited(rules.deny, deny), edited(rules.ask, ask), rules.etag)
        rules = await client.projects.set_permissions(project_id, wanted)
    rows = ((verdict, rule) for verdict in ("allow", "deny", "ask") for rule in getattr(rules, verdict))
    return Reply(rules, table(("VERDICT", "RULE"), rows, "No rules, so everything needs approval."))


def _reply(project: Project) -> Reply:
    return Reply(project, _describe(project))


def _describe(project: Project) -> str:
    container, failure = project.container, project.last_failure
    lines = (
        f"Project {project.name} ({project.mode}): {project.id}",
        f"Folder: {project.root}",
        project.workspace_status,
        project.image and f"Image: {project.image}",
        container and container.state and f"Container: {container.state} {container.reason}".rstrip(),
        failure and f"{failure.reason}: {failure.message}",
    )
    return "\n".join(one_line(line) for line in lines if line)
