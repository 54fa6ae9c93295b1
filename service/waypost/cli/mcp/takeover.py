"""What a model that is new to an execution reads: its goal, its past, its open steps, and its title."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from zlib import crc32

from waypost.cli.mcp.calls import Calls, Mistake
from waypost.cli.narration import heading, status_line
from waypost.cli.output import compact, counted, one_line, shortened
from waypost.cli.transcript import transcript
from waypost.client import Client, Execution, NotAllowed
from waypost.client.models import GetHistoryResponse, HistoryEntry, Json
from waypost.engine.graph import in_branch

_ENTRIES_IN_A_PAGE = 20
_ENTRIES_IN_CONTEXT = 8
_CHARACTERS = 300
_INPUT_CHARACTERS = 2000


async def context(client: Client, calls: Calls) -> str:
    execution, goal = await client.current_step(calls.execution_id, branch=calls.branch), ""
    readable = calls.branch
    with suppress(NotAllowed):  # A key that is given only some steps may read neither workflows nor other branches.
        goal = (await client.workflows.describe(execution.workflow, execution.workflow_version)).description
        readable = ""
    input, total, latest = await _past(client, calls, readable)
    summary = "\n".join(_summary(execution, goal, input))
    past = f"{counted(total, 'step')} closed so far{', of which these are the latest' * (total > len(latest))}."
    everything = _whole(Calls(calls.execution_id, readable))
    whole = f"For all that was asked and answered, with the input and nothing cut, call {everything}"
    parts = [summary, past, transcript(GetHistoryResponse(entries=latest), _CHARACTERS), whole]
    if execution.steps:
        parts.append("\n".join(("Open now:", *map(heading, execution.steps))))
        if more := execution.total_steps - len(execution.steps):
            parts[-1] += f"\nFor the other {more:,}, call {calls.session('steps')}"
        parts.append(f"If files of earlier steps are not on this machine, call {calls.session('redeliver')}")
    return "\n\n".join(filter(None, (*parts, f"Next: to carry on, call {calls.current}")))


async def history(client: Client, calls: Calls, page_token: str, full: bool) -> str:
    page = await client.history_page(
        calls.execution_id, branch=calls.branch, page_size=_ENTRIES_IN_A_PAGE, page_token=page_token
    )
    whole = transcript(page, None)
    parts = [whole if full else transcript(page, _CHARACTERS)]
    if parts[0] != whole:
        parts.append(f"Long texts are cut, and end in three dots. To read them, call {_whole(calls, page_token)}")
    if token := page.next_page_token:
        parts.append(f"Next: for later entries, call {calls.session('history', pageToken=token, full=full)}")
    else:
        parts.append(f"Next: that is the whole history. For the open steps, call {calls.current}")
    return "\n\n".join(filter(None, parts))


async def open_steps(client: Client, calls: Calls) -> str:
    lines = [heading(step) async for step in client.open_steps(calls.execution_id, branch=calls.branch)]
    advice = f"Next: to see {'the first' if lines else 'why'}, call {calls.current}"
    opening = "To see one of these, give its branch to `current_step`." if lines else "No step is open."
    return "\n".join((opening, *lines, "", advice))


async def set_title(client: Client, calls: Calls, title: str, revision: int | None, identity: int | None) -> str:
    """The revisions are those that the model read, if it gave any. A repeat finds its own title, and is no conflict."""
    if revision is not None or identity is not None:
        now = await client.get(calls.execution_id)
        is_stale = revision not in (None, now.sequence) or identity not in (None, _identity(now))
        if is_stale and now.title != title.strip() and not now.ended:
            raise Mistake(
                f"STALE_REVISION: the execution has changed since you read it, and its title is {compact(now.title)}. "
                f"To replace that, call again with these.\n{_revisions(now)}"
            )
    titled = await client.set_title(calls.execution_id, title)
    return f"Title: {titled.title}\n{_revisions(titled)}\n\nNext: carry on. To see the open step, call {calls.current}"


async def _past(client: Client, calls: Calls, readable: str) -> tuple[Json, int, list[HistoryEntry]]:
    """The input, the number of entries that have closed and still count, and the latest of those.

    For a branch, what led up to it counts too, and its siblings do not.
    """
    input, total, latest = None, 0, deque[HistoryEntry](maxlen=_ENTRIES_IN_CONTEXT)
    async for page in client.history_pages(calls.execution_id, branch=readable):
        closed = [entry for entry in page.entries if entry.outcome != "open" and not entry.undone]
        closed = [it for it in closed if in_branch(it.branch, calls.branch) or in_branch(calls.branch, it.branch)]
        input, total = input or page.input, total + len(closed)
        latest += closed
    return input, total, list(latest)


def _summary(execution: Execution, goal: str, input: Json) -> Iterator[str]:
    yield status_line(execution)
    facts = {
        "Title": execution.title,
        "Goal": goal,
        "Note": execution.note,
        "Labels": execution.labels and compact(execution.labels),
        "Input": input and shortened(compact(input), _INPUT_CHARACTERS),
    }
    yield from (one_line(f"{name}: {value}") for name, value in facts.items() if value)
    yield _revisions(execution)


def _whole(calls: Calls, page_token: str = "") -> str:
    return calls.session("history", pageToken=page_token, full=True)


def _revisions(execution: Execution) -> str:
    """Under the names that Moira's flows tell the agent to look for."""
    return compact({"revision": execution.sequence, "metadataRevisions": {"taskIdentity": _identity(execution)}})


def _identity(execution: Execution) -> int:
    return crc32(execution.title.encode())
