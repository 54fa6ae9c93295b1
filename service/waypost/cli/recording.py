"""Turns a real execution into a test case: what was given to it, in order, and how it ended."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf

import yaml

from waypost.cases.comparing import without_set_ids
from waypost.cli.output import CommandError, ExitCode, Reply, compact
from waypost.client import Client, Execution, NotFound
from waypost.client.models import Event, GetHistoryResponse, HistoryEntry
from waypost.engine.graph import in_branch
from waypost.languages.values import Json
from waypost.materialize.stored import referred_set

_CLOSINGS = {"step_answered", "step_timed_out", "step_closed", "teleported", "wait_completed", "wait_timed_out"}
_CLOSINGS |= {"stage_completed", "stage_failed", "stage_timeout", "error_routed", "node_retry", "session_failed"}
_PLAIN_TEXT = re.compile(r"[^\W\d][\w ./-]*")
_QUOTED_NOTE = re.compile(r"\{\{\s*note:\s*([\w-]+)")
_Step = dict[str, Json]


async def as_case(client: Client, history: GetHistoryResponse, execution: Execution) -> Reply:
    _check_is_whole(history, execution)
    events = [event async for event in client.watch(execution.id, until=execution.sequence)]
    given, closings = history.input.items(), _closings(history.entries, events)
    steps = [*_answers(history.entries, closings), *_commands(history, events, closings)]
    parts = {
        "description": f"Recorded from {execution.id}, on version {execution.workflow_version}.",
        "input": {name: value for name, value in given if not referred_set(value)},
        "attach": {name: without_set_ids(value) for name, value in given if referred_set(value)},
        "project": execution.project_id and (await client.projects.get(execution.project_id)).root,
        "notes": await _notes(client, execution, events),
        "steps": _in_playing_order(steps, history.entries, events, closings),
        "expect": _expectations(execution, history.entries),
    }
    case = {key: part for key, part in parts.items() if part}
    text = yaml.dump(case, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=1 << 30)
    return Reply(case, text.rstrip("\n"))


def _check_is_whole(history: GetHistoryResponse, execution: Execution) -> None:
    given = (it for it in history.entries if it.kind in ("task", "signal") and it.outcome == "answered")
    if history.source_execution_id:
        problem = f"a fork's history begins in mid-run; make the case of its source, {history.source_execution_id}"
    elif any(it.before_upgrade for it in history.entries):
        problem = "the execution began before the database was upgraded, and its input was not kept"
    elif history.input is None or any(it.answer is None for it in given):
        raise CommandError("ROLE_FORBIDS", "only an owner's key sees all that a case needs", ExitCode.NOT_ALLOWED)
    elif execution.status == "budget_exceeded":
        problem = "the execution spent its budget, and a case would have neither its times nor its charges"
    elif execution.status in ("running", "waiting", "paused") and not _open_nodes(history.entries):
        problem = "the execution has not stopped, and waits for no step, task or signal; try again when it does"
    else:
        return
    raise CommandError("NOT_RECORDABLE", problem)


def _in_playing_order(
    steps: Sequence[tuple[int, _Step]],
    entries: Sequence[HistoryEntry],
    events: Sequence[Event],
    closings: dict[int, Event],
) -> list[_Step]:
    """A rewind keeps what other branches did later. So the steps that redo a branch go where the first ones stood:
    before the later items of a sequential map, and before a sibling's failure."""
    by_step, times = {it.step_id: it for it in entries}, [[sequence] for sequence, _ in steps]
    rewinds = [(by_step[it.payload["step_id"]], it.sequence) for it in events if it.type == "session_rewound"]
    for target, since in reversed(rewinds):
        others = [it for it in entries if not in_branch(it.branch, target.branch)]
        until = min((it.sequence for it in others if it.sequence > since), default=inf)
        redone = [
            (time, step)
            for time, (_, step) in zip(times, steps, strict=True)
            if since < time[0] < until and in_branch(step.get("branch", ""), target.branch) and "cancel" not in step
        ]
        # They stay if moving them would stop a sibling, or let them share a sibling's signal.
        if not (target.branch and redone) or "fail" in max(redone, key=lambda it: it[0])[1]:
            continue
        shared = _signals_awaited(others, closings, target.sequence, target.sequence)
        waits = (it for it in entries if since < it.sequence < until and it.kind == "signal" and not it.undone)
        leaves_a_wait = any(it.sequence in closings and closings[it.sequence].sequence > until for it in waits)
        is_resumed = any(since < sequence < until and "resume" in step for sequence, step in steps)
        if not (is_resumed or leaves_a_wait or any(step.get("signal") in shared for _, step in redone)):
            for time, _ in redone:
                time.insert(0, target.sequence)
    _check_rewinds(rewinds, entries, closings)
    return [step for _, (_, step) in sorted(zip(times, steps, strict=True), key=lambda it: it[0])]


def _signals_awaited(entries: Iterable[HistoryEntry], closings: dict[int, Event], start: int, end: int) -> set[str]:
    """Those that were taken, and not undone, by a wait that was open at some time between these sequences."""
    taken = (it for it in entries if it.kind == "signal" and it.outcome == "answered" and not it.undone)
    return {
        it.answer["name"]
        for it in taken
        if it.sequence in closings and it.sequence < end and closings[it.sequence].sequence > start
    }


def _check_rewinds(
    rewinds: Sequence[tuple[HistoryEntry, int]], entries: Sequence[HistoryEntry], closings: dict[int, Event]
) -> None:
    """Refuses a run that no order of steps would give."""
    for target, since in {it.branch: (it, sequence) for it, sequence in rewinds if it.branch}.values():
        own = [it for it in entries if in_branch(it.branch, target.branch)]
        names = {target.answer["name"]} if target.kind == "signal" and target.outcome == "answered" else set()
        is_unfinished = any(it.sequence > since and it.outcome in ("open", "cancelled") for it in own)
        was_stopped = any(it.outcome == "sibling_failed" and it.undone for it in own) and since == rewinds[-1][1]
        if names & _signals_awaited(entries, closings, target.sequence, since):
            cause = "a signal that it waits for went to another branch, and in a case it would go to both"
        elif was_stopped and is_unfinished:
            cause = "another branch had failed, and in a case that failure would stop this one"
        else:
            continue
        raise CommandError("NOT_RECORDABLE", f"'{_name(target)}' in {target.branch} was rewound after {cause}")


def _closings(entries: Sequence[HistoryEntry], events: Sequence[Event]) -> dict[int, Event]:
    """The event that closed each wait, by the sequence of its opening, which is all that the history has."""
    openings, closings, pending = {it.sequence for it in entries}, {}, dict[tuple[str, str], int]()
    for event in events:
        place = event.session_id, event.branch
        if event.sequence in openings:
            pending[place] = event.sequence
        elif event.type in _CLOSINGS and place in pending:
            closings[pending.pop(place)] = event
    return closings


def _answers(entries: Sequence[HistoryEntry], closings: dict[int, Event]) -> Iterator[tuple[int, _Step]]:
    """Each step comes with the sequence at which it was taken."""
    closed = [(closings[it.sequence], it) for it in entries if it.sequence in closings and not it.undone]
    last_signal: tuple[int, Json] = 0, None
    for event, entry in sorted(closed, key=lambda it: it[0].sequence):
        if entry.kind == "signal" and entry.outcome == "answered":
            if entry.sequence < last_signal[0] and entry.answer == last_signal[1]:
                continue  # One signal ends all the waits that are open for it.
            last_signal = event.sequence, entry.answer
        if (action := _action(entry, event)) is not None:
            yield event.sequence, _place(entry) | action


def _action(entry: HistoryEntry, closing: Event) -> _Step | None:
    """None for a wait that the run itself withdrew."""
    answer = entry.answer
    match entry.outcome, entry.kind:
        case "answered", "materialize":
            return {}
        case "answered", "lock":
            return {"approve": answer["approved"]} | ({"comment": answer["comment"]} if answer["comment"] else {})
        case "answered", "signal":
            return {"signal": answer["name"]} | ({"payload": answer["payload"]} if answer["payload"] else {})
        case "answered", _:
            return {"answer": answer} | ({"attach": without_set_ids(entry.attachments)} if entry.attachments else {})
        case "failed", "task":
            return {"fail": {"name": answer["error"], "message": answer["message"]}}
        case "failed", _:
            return {"fail": "AgentLostError"}
        case "timed_out", _:
            return {"timeout": True}
        case "teleported", _ if closing.type == "teleported":
            return {"teleport": closing.payload["to"]}
    return None


def _commands(
    history: GetHistoryResponse, events: Sequence[Event], closings: dict[int, Event]
) -> list[tuple[int, _Step]]:
    """The cancels and resumes that no rewind has undone."""
    opened = {it.step_id: it.sequence for it in history.entries}
    commands: list[tuple[int, _Step]] = []
    is_failed = is_closing = False
    previous = ""

    def cancel(sequence: int, **options: bool) -> None:
        """It stands at the last wait that was open then, so that the sleeps before that one pass first."""
        place, since = {}, commands[-1][0] if is_closing else 0
        for entry in history.entries:
            went_on = entry.outcome == "open" or (
                entry.sequence in closings and closings[entry.sequence].sequence > sequence
            )
            was_open = went_on or (entry.outcome == "cancelled" and entry.sequence > since)
            if entry.sequence < sequence and was_open and not (is_failed or entry.undone):
                place = _place(entry)
        commands.append((sequence, {**place, "cancel": True, **options}))

    for event in events:
        match event.type:
            case "session_failed" if not event.depth:
                is_failed = True
            # A new version may mend a fault of the workflow, but a task that failed fails on that version too.
            case "session_repaired" if is_failed:
                is_failed = previous in ("stage_failed", "stage_timeout", "step_timed_out")
            case "session_resumed" if is_failed:
                commands.append((event.sequence, {"resume": True}))
                is_failed = False
            case "session_closing" | "session_cancelled" if not is_closing:
                cancel(event.sequence)
                is_failed, is_closing = False, True
            case "warning" if event.payload["message"].endswith("the cancel was forced"):
                cancel(event.sequence, force=True)
                is_closing = True
            case "session_rewound":
                commands = [it for it in commands if it[0] < opened.get(event.payload["step_id"], 0)]
                is_failed = is_closing = False
        previous = event.type if event.type.startswith(("stage_", "step_")) else previous
    return commands


async def _notes(client: Client, execution: Execution, events: Sequence[Event]) -> dict[str, Json]:
    """Those that it read before it wrote them. Notes have no history, so they are as they are now."""
    definition = (await client.workflows.get(execution.workflow, execution.workflow_version)).definition
    keys, saved = set(_QUOTED_NOTE.findall(compact(definition))), set[str]()
    for event in events:
        if event.type == "notes_saved":
            saved.update(event.payload["keys"])
        elif event.type == "notes_read":
            keys |= set(event.payload["keys"]) - saved
    notes = {}
    for key in sorted(keys):
        with suppress(NotFound):
            note = await client.notes.get(key)
            notes[key] = {"value": note.value, "tags": note.tags} if note.tags else note.value
    return notes


def _expectations(execution: Execution, entries: Sequence[HistoryEntry]) -> dict[str, Json]:
    if execution.status == "failed" and execution.error:
        return {"status": "failed", "error": execution.error.name}
    if not execution.ended:
        return {"status": "waiting", "open": _open_nodes(entries)}
    # No other run has this one's ids.
    ids = {execution.id, *(it.step_id for it in entries if it.kind == "lock")}
    expect: dict[str, Json] = {"status": execution.status}
    for key, values in (("result", execution.result), ("artifacts", execution.artifacts)):
        texts = {name: compact(value) for name, value in (values or {}).items()}
        if kept := {name: values[name] for name, text in texts.items() if not any(id in text for id in ids)}:
            expect[key] = without_set_ids(kept)
    return expect


def _open_nodes(entries: Sequence[HistoryEntry]) -> list[str]:
    return list({_name(it): None for it in entries if it.outcome == "open"})


def _place(entry: HistoryEntry) -> _Step:
    return {"at": _name(entry)} | ({"branch": entry.branch} if entry.branch else {})


def _name(entry: HistoryEntry) -> str:
    return f"{entry.graph}/{entry.node_id}" if entry.graph else entry.node_id


class _Dumper(yaml.SafeDumper):
    """PyYAML writes YAML 1.1, in which a text such as 1e3 needs no quotes. So all but plain words get them."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow)


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if _PLAIN_TEXT.fullmatch(text) else '"'
    ),
)
