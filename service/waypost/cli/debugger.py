"""The prompt of `waypost debug`. Each line of input makes one Debug call, and prints the frame."""

from collections.abc import AsyncIterator

from waypost.cli.advice import advise
from waypost.cli.inputs import INT32_MAX, ask
from waypost.cli.narration import narrate
from waypost.cli.output import CommandError, ExitCode, Reply, compact, one_line
from waypost.cli.wording import in_commands
from waypost.client import Client, Conflict, InvalidRequest, JsonText, NotFound
from waypost.client.models import DebugAction, DebugResponse

_HELP = """\
step [N]        run one node, or N, entering subpipelines
continue        run to the next breakpoint
pause           hold before the next node
break [NODE..]  replace the breakpoints
vars [NAME..]   show the frame's variables
frame N         show another frame; `waypost executions show` lists them
set NAME JSON   set a variable
drop NAME..     drop variables
detach          run on without the debugger, and leave
quit            leave the execution as it stands
A command may be shortened to its first letters."""

# An abbreviation means the first command that starts with it.
_COMMANDS = ("step", "continue", "pause", "break", "vars", "frame", "set", "drop", "detach", "quit")
_WAIT_SECONDS = 10.0


async def converse(client: Client, execution_id: str) -> AsyncIterator[Reply]:
    # Do not pause a failed execution: the pause would remain after the debugger quits, and hold up a resume.
    failed = (await client.get(execution_id)).status == "failed"
    state = await (client.debug(execution_id) if failed else client.debug(execution_id, "pause"))
    yield await _reply(client, state, "")
    while not state.execution.ended and (line := ask("(waypost) ")) is not None:
        word, _, rest = line.partition(" ")
        if not word:
            continue
        name = next((name for name in _COMMANDS if name.startswith(word)), "help")
        if name == "quit":
            return
        if name == "help":
            yield Reply({"help": _HELP}, _HELP)
            continue
        try:
            state = await _perform(client, execution_id, name, rest.strip())
        except (InvalidRequest, Conflict, NotFound) as error:
            yield CommandError(error.reason, in_commands(error), ExitCode.OK).reply()
            continue
        except UnicodeEncodeError:
            yield CommandError("NOT_TEXT", "the line is not UTF-8 text", ExitCode.OK).reply()
            continue
        yield await _reply(client, state, name)
        if name == "detach":
            return


async def _perform(client: Client, execution_id: str, command: str, rest: str) -> DebugResponse:
    match command:
        case "step":
            return await _move(client, execution_id, "step", _number(rest or "1"))
        case "continue" | "pause":
            return await _move(client, execution_id, command)
        case "break":
            return await client.debug(execution_id, breakpoints=rest.split())
        case "vars":
            return await client.debug(execution_id, names=rest.split())
        case "frame":
            return await client.debug(execution_id, frame_id=_number(rest))
        case "set":
            return await client.debug(execution_id, set=_assignment(rest), names=rest.split()[:1])
        case "drop":
            return await client.debug(execution_id, drop=rest.split())
        case _:
            return await client.debug(execution_id, "detach")


async def _move(client: Client, execution_id: str, action: DebugAction, count: int = 0) -> DebugResponse:
    if action != "pause" and (await client.get(execution_id)).status == "failed":
        problem = f"nothing ran, since the execution has failed; quit, and run `waypost resume {execution_id}`"
        raise Conflict("EXECUTION_FAILED", problem)
    state = await client.debug(execution_id, action, count=count)
    if state.execution.status == "running":
        state.execution = await client.settle(state.execution, wait=_WAIT_SECONDS)
        if not state.execution.ended:
            return await client.debug(execution_id)
    return state


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 10 or int(text) > INT32_MAX:
        raise InvalidRequest("USAGE", f"expected a whole number, not {text!r}")
    return int(text)


def _assignment(text: str) -> JsonText:
    name, _, value = text.partition(" ")
    if not value:
        raise InvalidRequest("USAGE", 'expected a name and JSON, such as: set title "Hello"')
    return JsonText(f"{{{compact(name)}:{value}}}")


async def _reply(client: Client, state: DebugResponse, command: str) -> Reply:
    """Shows what the command is about. The first reply has no command, and shows everything."""
    lines = [f"Not set: {violation.path}: {violation.message}" for violation in state.rejected]
    if (position := state.position) and not state.execution.ended and command not in ("break", "detach"):
        verb = "Paused before" if state.execution.status == "paused" else "At"
        places = (position.graph and f"in {position.graph}", position.branch and f"branch {position.branch}")
        lines.append(" ".join(filter(None, (verb, position.node_id, *places, f"(frame {position.frame_id})"))))
        lines += (f"  {name} = {compact(value)}" for name, value in (state.variables or {}).items())
        lines += (f"  {name} is left out; `vars {name}` shows a value of up to 512 KiB" for name in state.omitted)
    breakpoints = " ".join(state.breakpoints.node_ids) if state.breakpoints else ""
    if command == "break" or (breakpoints and not command):
        lines.append(f"Breakpoints: {breakpoints or 'none'}")
    lines = list(map(one_line, lines))
    moved = command in ("", "step", "continue", "pause", "detach")
    if state.execution.ended or (moved and state.execution.status != "paused"):
        lines.append(narrate(state.execution, await advise(client, state.execution)))
    return Reply(state, "\n".join(lines))
