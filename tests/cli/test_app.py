"""The tree of commands: its help, and what each command imports."""

import inspect
import sys

import click
import pytest
from click.testing import CliRunner

from tests.support.clients import REVIEW, environment, run
from tests.support.servers import WAYPOST
from waypost.cli.app import build
from waypost.cli.filters import FILTER_NAMES

SHARED = {"as_json", "address", "key", "ca_file", "timeout", "client", "connection"}


def commands(group, *path):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, *path, name)
        else:
            yield pytest.param([*path, name], command, id=" ".join((*path, name)))


async def imported(*arguments, env=None):
    ran = await run(sys.executable, "-X", "importtime", WAYPOST, *arguments, env=env)
    return {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}


@pytest.mark.parametrize(("path", "command"), list(commands(build())))
def test_a_command_has_help_and_its_function_takes_its_parameters(path, command):
    assert CliRunner().invoke(build(path[0]), [*path, "--help"]).exit_code == 0
    assert command.help and all(parameter.help for parameter in command.params)
    declared = {parameter.name for parameter in command.params} - SHARED
    taken = inspect.signature(command.callback).parameters.keys() - SHARED
    if "selection" in taken:
        taken = taken - {"selection"} | {"execution", "filters", "dry_run", "yes"}
    if "filters" in taken:
        taken = taken - {"filters"} | set(FILTER_NAMES)
    assert taken == declared or ("options" in taken and taken - {"options"} <= declared)


def test_the_help_names_every_command_once_and_fits_on_one_screen():
    shown = CliRunner().invoke(build(), ["--help"], terminal_width=80).output
    assert len(shown.splitlines()) < 24
    assert max(map(len, shown.splitlines())) <= 80
    rows = shown.partition("by who uses them:\n")[2].splitlines()
    assert sorted(name for row in rows for name in row.rpartition("  ")[2].split()) == sorted(build().commands)


async def test_a_call_to_the_server_imports_no_server_code(user):
    modules = await imported("executions", "list", env=environment(user))
    plain = {"waypost.durations", "waypost.telemetry", "waypost.telemetry.sdk"}
    assert {name.split(".")[1] for name in modules - plain if name.startswith("waypost.")} == {"cli", "client", "v1"}
    assert not {"asyncpg", "aiohttp", "pydantic", "mcp", "opentelemetry", "prometheus_client"} & modules


async def test_validate_imports_neither_the_client_nor_the_settings():
    modules = await imported("validate", REVIEW)
    assert ("waypost.definition.compiler" in modules, {"grpc", "pydantic"} & modules) == (True, set())
