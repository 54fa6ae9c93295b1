"""Commands for notes."""

from pathlib import Path
from typing import Annotated

import typer

from waypost.cli.commands import remote
from waypost.cli.inputs import INT32_MAX, read_text
from waypost.cli.output import CommandError, ExitCode, Reply, table
from waypost.client import Client

notes = typer.Typer(help="Manage notes: texts that outlive executions.")

Name = Annotated[str, typer.Argument(help="The note's key: letters, digits, _ and -.")]


@notes.command()
@remote
async def save(
    client: Client,
    name: Name,
    text: Annotated[str | None, typer.Argument(help="The note's text.")] = None,
    file: Annotated[Path | None, typer.Option(help="Take the text from this file; - for standard input.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="May be repeated. Replaces the old tags.")] = None,
    expected_version: Annotated[
        int | None, typer.Option(min=0, max=INT32_MAX, help="Save only over this version; 0 for a new note.")
    ] = None,
) -> Reply:
    """Save the next version of a note."""
    if (text is None) == (file is None):
        raise CommandError("USAGE", "give either the text or --file", ExitCode.USAGE)
    value = read_text(file) if file else text or ""
    note = await client.notes.save(name, value, tags=tags or (), expected_version=expected_version)
    return Reply(note, f"Saved {note.key}, version {note.version}.")


@notes.command()
@remote
async def show(client: Client, name: Name) -> Reply:
    """Print a note."""
    note = await client.notes.get(name)
    return Reply(note, note.value)


@notes.command("list")
@remote
async def list_notes(
    client: Client,
    tag: Annotated[str, typer.Option(help="Only notes with this tag.")] = "",
    contains: Annotated[str, typer.Option(help="Only notes whose key holds this text.")] = "",
) -> Reply:
    """List notes."""
    found = [note async for note in client.notes.list(tag=tag, key_contains=contains)]
    rows = ((each.key, each.version, each.update_time, ", ".join(each.tags)) for each in found)
    return Reply(found, table(("KEY", "VERSION", "UPDATED", "TAGS"), rows, "No notes."))


@notes.command()
@remote
async def delete(client: Client, name: Name) -> Reply:
    """Delete a note."""
    await client.notes.delete(name)
    return Reply({"deleted": name}, f"Deleted {name}.")
