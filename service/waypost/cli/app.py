"""The tree of commands. Only the one that was asked for is imported and built, so that it starts quickly."""

from importlib import import_module
from typing import Annotated

import typer

_HELP = """Durable workflows for AI agents. `waypost demo` shows one from end to end.

\b
Run `waypost serve`, and then in another terminal:
  export WAYPOST_KEY=$(waypost keys create --user me --role owner)
  waypost put review.json
  waypost start review
Each reply says what to run next.

\b
Exit codes:
  1  refused: an invalid workflow, a rejected answer, the wrong moment
  2  wrong usage
  3  the execution failed, was cancelled or spent its budget
  4  not found
  5  the key is missing, or may not do this
  6  no answer from the server
"""

# The name of a command or a group, and the module that has it under that name.
_COMMANDS = {
    "demo": "hosting",
    "serve": "hosting",
    "validate": "workflows",
    "put": "workflows",
    "graph": "workflows",
    "schema": "workflows",
    "start": "executions",
    "current": "executions",
    "step": "executions",
    "fetch": "executions",
    "approve": "executions",
    "resume": "executions",
    "cancel": "executions",
    "watch": "executions",
    "debug": "executions",
    "mcp": "hosting",
    "gateway": "hosting",
    "prune": "hosting",
    "workflows": "workflows",
    "executions": "executions",
    "projects": "projects",
    "notes": "notes",
    "stages": "stages",
    "keys": "keys",
}


def build(wanted: str = "") -> typer.Typer:
    app = typer.Typer(
        help=_HELP,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        entry = getattr(import_module(f"waypost.cli.{_COMMANDS[name]}"), name)
        if isinstance(entry, typer.Typer):
            app.add_typer(entry, name=name, no_args_is_help=True)
        else:
            app.command(name)(entry)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"waypost {version('waypost')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
