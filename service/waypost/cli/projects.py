"""Commands for projects, their folders and their permissions."""

from collections.abc import Sequence
from typing import get_args

import click

from waypost.cli.advice import project_remedy
from waypost.cli.connection import remote
from waypost.cli.output import CommandError, ExitCode, Reply, WrongUsage, one_line, table
from waypost.cli.references import project_id
from waypost.client import Client, Permissions, Project
from waypost.client.models import ContainerState, ProjectMode

projects = click.Group(help="Manage projects and their folders.")

_MODE = click.Choice(get_args(ProjectMode))
_RULE_HELP = "A rule such as 'Terminal(npm test:*)'. May be repeated."

_project = click.argument("project", help="The project's name or id.")
_path = click.option("--path", default="", help="An absolute path, for mounted and runner projects. It need not exist.")


@projects.command()
@click.argument("name", help="The project's name.")
@click.option("--mode", type=_MODE, default="container", show_default=True, help="Who owns the folder.")
@_path
@remote
async def create(client: Client, name: str, mode: ProjectMode, path: str) -> Reply:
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
@_project
@remote
async def show(client: Client, project: str) -> Reply:
    """Show a project, and whether its folder is confirmed."""
    return _reply(await client.projects.get(project))


@projects.command()
@click.argument("name", metavar="PROJECT", help="The project's name or id.")
@remote
async def delete(client: Client, name: str) -> Reply:
    """Forget a project. No file is removed."""
    await client.projects.delete(await project_id(client, name))
    return Reply({"deleted": name}, f"Deleted {name}. Its files stay.")


@projects.command()
@_project
@click.argument("image", help="Such as python:3.12-slim.")
@remote
async def image(client: Client, project: str, image: str) -> Reply:
    """Decide the container image."""
    return _reply(await client.projects.decide_image(project, image))


@projects.command()
@_project
@remote
async def start(client: Client, project: str) -> Reply:
    """Make the folder, and print the mount for your container runtime."""
    started = await client.projects.start_container(project)
    if mount := started.mount:
        return Reply(started, f"{_describe(started.project)}\nMount {mount.source} at {mount.target}.")
    return Reply(started, _describe(started.project), ExitCode.REFUSED)


@projects.command()
@_project
@click.argument("state", type=click.Choice(get_args(ContainerState)), help="What the container runtime saw.")
@click.option("--reason", default="", help="Needed with `failed`.")
@remote
async def report(client: Client, project: str, state: ContainerState, reason: str) -> Reply:
    """Record the container's state."""
    return _reply(await client.projects.report_container(project, state, reason))


@projects.command()
@_project
@click.option("--mode", type=_MODE, help="The new mode. By default the present one.")
@_path
@remote
async def convert(client: Client, project: str, mode: ProjectMode | None, path: str) -> Reply:
    """Change the mode or the folder. Only permissions.json moves."""
    if not (mode or path):
        raise WrongUsage("give --mode, --path or both")
    converted = await client.projects.convert(project, mode or (await client.projects.get(project)).mode, path)
    left = converted.previous_root and f"\nIts other files stay in {converted.previous_root}."
    return Reply(converted, _describe(converted.project) + left)


@projects.command()
@_project
@click.argument("path", help="The folder that the runner saw.")
@remote
async def confirm(client: Client, project: str, path: str) -> Reply:
    """Confirm a runner project's folder."""
    confirmed = await client.projects.confirm_workspace(project, path)
    return Reply(confirmed, _describe(confirmed.project))


@projects.command()
@_project
@click.option("--allow", multiple=True, help=_RULE_HELP)
@click.option("--deny", multiple=True, help=_RULE_HELP)
@click.option("--ask", multiple=True, help=_RULE_HELP)
@click.option("--remove", multiple=True, help="A rule to take out of every list.")
@remote
async def permissions(
    client: Client, project: str, allow: Sequence[str], deny: Sequence[str], ask: Sequence[str], remove: Sequence[str]
) -> Reply:
    """Show the project's permissions, or add and remove rules."""
    rules = await client.projects.get_permissions(project)
    if absent := set(remove).difference(rules.allow, rules.deny, rules.ask):
        raise CommandError("RULE_NOT_FOUND", f"there is no rule {min(absent)!r}; nothing changed", ExitCode.NOT_FOUND)

    def edited(old: list[str], added: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*(rule for rule in old if rule not in remove), *added]))

    if allow or deny or ask or remove:
        wanted = Permissions(edited(rules.allow, allow), edited(rules.deny, deny), edited(rules.ask, ask), rules.etag)
        rules = await client.projects.set_permissions(project, wanted)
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
        project_remedy(project),
    )
    return "\n".join(one_line(line) for line in lines if line)
