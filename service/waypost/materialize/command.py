"""What the agent is shown at a materialize step: the shell command, and the directive around it."""

from collections.abc import Sequence

from waypost.languages.values import KIB, to_text
from waypost.materialize.files import GRANT_SECONDS, MAX_CONTEXT_BYTES
from waypost.materialize.paths import is_in_home

_DIRECTIVE = """\
Materialize {count} into {destination}.

{action}

The URL is a bearer credential: do not build, edit, log or share it. It is valid for five minutes ({seconds} seconds) \
from when it was issued. You may retry the same command within that time, while the execution waits at this step. \
Advancing the execution makes the URL invalid at once. For a fresh command, call SessionService.CurrentStep, or \
session({{ action: "current_step" }}); that does not advance the execution.

Fallback, only if this host cannot run the command or reach the network: call \
session({{ action: "materialize", executionId: {execution_id} }}), which is MaterializeService.GetFiles with \
execution_id {execution_id} and step_id {step_id}. It delivers the same files into your context and writes nothing to \
disk. It spends context and refuses more than {context_limit} KiB, so use the command whenever you can. A file system \
or tar error is a blocker: report it, and do not complete the step. If curl prints an error, some files may be \
missing even though the command succeeds: run it again.

On either route, delivery does not prove reading: read each file that a later directive requires. Once the files are \
delivered, complete this step with null or {{}}. No other answer is accepted.

Files:
{paths}"""


def command(destination: str, url: str) -> str:
    folder = _quote(destination)
    if is_in_home(destination):
        # The shell expands a tilde only outside quotes.
        folder = "~" if destination == "~" else f"~/{_quote(destination[2:])}"
    return f"mkdir -p -- {folder} && curl -sSf -- {_quote(url)} | tar -x -C {folder}"


def directive(destination: str, paths: Sequence[str], command: str, execution_id: str, step_id: str) -> str:
    """An empty `command` is for a reply that issues no grant."""
    if command:
        action = f"Check the destination, then run this command exactly as written:\n\n{command}"
    else:
        action = "Call SessionService.CurrentStep for the command that downloads them, and run it exactly as written."
    return _DIRECTIVE.format(
        count="1 file" if len(paths) == 1 else f"{len(paths)} files",
        destination=to_text(destination),
        action=action,
        seconds=GRANT_SECONDS,
        execution_id=to_text(execution_id),
        step_id=to_text(step_id),
        context_limit=MAX_CONTEXT_BYTES // KIB,
        paths="\n".join(map(to_text, paths)),
    )


def _quote(word: str) -> str:
    """Unlike shlex.quote, this quotes every word, as the command's fixed form requires."""
    return "'" + word.replace("'", "'\"'\"'") + "'"
