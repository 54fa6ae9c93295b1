"""Commands for notes."""

from collections.abc import Sequence
from pathlib import Path

import click

from waypost.cli.connection import remote
from waypost.cli.inputs import COUNT, PATH, read_text
from waypost.cli.output import Reply, WrongUsage, table
from waypost.client import Client

notes = click.Group(help="Manage notes: texts that outlive executions.")

_name = click.argument("name", help="The note's key: letters, digits, _ and -.")


@notes.command()
@_name
@click.argument("text", required=False, help="The note's text.")
@click.option("--file", type=PATH, help="Take the text from this file; - for standard input.")
@click.option("--tag", "tags", multiple=True, help="May be repeated. Replaces the old tags.")
@click.option("--expected-version", type=COUNT, help="Save only over this version; 0 for a new note.")
@remote
async def save(
    client: Client, name: str, text: str | None, file: Path | None, tags: Sequence[str], expected_version: int | None
) -> Reply:
    """Save the next version of a note."""
    if (text is None) == (file is None):
        raise WrongUsage("give either the text or --file")
    value = read_text(file) if file else text or ""
    note = await client.notes.save(name, value, tags=tags, expected_version=expected_version)
    return Reply(note, f"Saved {note.key}, version {note.version}.")


@notes.command()
@_name
@remote
async def show(client: Client, name: str) -> Reply:
    """Print a note."""
    note = await client.notes.get(name)
    return Reply(note, note.value)


@notes.command("list")
@click.option("--tag", default="", help="Only notes with this tag.")
@click.option("--contains", default="", help="Only notes whose key holds this text.")
@remote
async def list_notes(client: Client, tag: str, contains: str) -> Reply:
    """List notes."""
    found = [note async for note in client.notes.list(tag=tag, key_contains=contains)]
    rows = ((each.key, each.version, each.update_time, ", ".join(each.tags)) for each in found)
    return Reply(found, table(("KEY", "VERSION", "UPDATED", "TAGS"), rows, "No notes."))


@notes.command()
@_name
@remote
async def delete(client: Client, name: str) -> Reply:
    """Delete a note."""
    await client.notes.delete(name)
    return Reply({"deleted": name}, f"Deleted {name}.")
