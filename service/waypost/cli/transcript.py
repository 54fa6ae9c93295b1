"""An execution's history in words, for a person or a model."""

import re
from collections.abc import Iterator
from datetime import timedelta

from waypost.cli.narration import about_files
from waypost.cli.output import compact, one_line, shortened
from waypost.client.models import GetHistoryResponse, HistoryEntry, LeaseEvent, RewindEntry

_MAX_LEASE_EVENTS = 10
_KEY_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_ENDINGS = {"sibling_failed": "closed by a sibling's failure", "terminated": "closed by another branch's terminal"}


def transcript(page: GetHistoryResponse, limit: int | None) -> str:
    """Each of users' texts is cut after `limit` characters."""
    blocks = [(entry.sequence, _entry(entry, limit)) for entry in page.entries]
    blocks += [(rewind.sequence, _rewind(rewind)) for rewind in page.rewinds]
    ordered = (_beginning(page, limit), *(lines for _, lines in sorted(blocks, key=lambda block: block[0])))
    return "\n\n".join(filter(None, map("\n".join, ordered)))


def entry_heading(entry: HistoryEntry, limit: int | None = None) -> str:
    kind = f"task {entry.stage}" if entry.kind == "task" else entry.kind
    graph, branch = entry.graph and f" in {entry.graph}", entry.branch and f", branch {entry.branch}"
    queue = f", queue {entry.queue}" if entry.queue and entry.kind != "task" else ""
    place = shortened(f"{entry.node_id} ({kind}){graph}{branch}{queue}", limit)
    marks = "  [undone]" * entry.undone + "  [before the upgrade]" * entry.before_upgrade
    return one_line(f"{one_line(entry.open_time)}  {entry.step_id}  {place}{marks}")


def who(actor: str) -> str:
    """For a key with no name the server gives its id, whose end is the random part."""
    return f"unnamed key ...{actor[-8:]}" if _KEY_ID.fullmatch(actor) else actor


def lease_lines(events: list[LeaseEvent], taken: str, whole: bool = False) -> Iterator[str]:
    """`taken` is the word for what a holder did to get it."""
    shown = events if whole else events[-_MAX_LEASE_EVENTS:]
    if earlier := len(events) - len(shown):
        yield f"  ({earlier} earlier ones are left out)"
    for event in shown:
        verb = taken if event.kind == "taken" else event.kind
        yield one_line(f"  {one_line(event.time)}  {verb} by {who(event.holder)}")


def _beginning(page: GetHistoryResponse, limit: int | None) -> Iterator[str]:
    if page.source_execution_id:
        yield one_line(f"Forked by {who(page.started_by)} from {page.source_execution_id} at {page.source_step_id}")
    elif page.started_by:
        yield one_line(f"Started by {who(page.started_by)}")
    if page.input:
        yield from quoted("<", compact(page.input), limit)


def _entry(entry: HistoryEntry, limit: int | None) -> Iterator[str]:
    yield entry_heading(entry, limit)
    directive = about_files(entry.directive) if entry.kind == "materialize" else entry.directive
    if asked := directive or (entry.arguments and compact(entry.arguments)):
        yield from quoted(">", asked, limit)
    yield from lease_lines(entry.leases, "leased" if entry.kind == "task" else "claimed", whole=limit is None)
    yield one_line(f"  {_ending(entry)}")
    if entry.answer:
        yield from quoted("<", compact(entry.answer), limit)
    for name, reference in (entry.attachments or {}).items():
        yield one_line(f"  attached {shortened(f'{name}: {compact(reference)}', limit)}")


def _ending(entry: HistoryEntry) -> str:
    if entry.outcome == "open":
        return "still waiting" if entry.kind == "signal" else "still open"
    ending = _ENDINGS.get(entry.outcome, entry.outcome.replace("_", " "))
    if entry.kind == "lock" and entry.outcome == "answered" and entry.answer:
        ending = "approved" if entry.answer["approved"] else "rejected"
    if entry.kind == "signal" and entry.outcome == "answered":
        ending = "signalled"
    if actor := who(entry.actor):
        ending += f" ({actor})" if entry.outcome in (*_ENDINGS, "timed_out") else f" by {actor}"
    if entry.open_time and entry.close_time:
        ending += f" after {span(entry.close_time - entry.open_time)}"
    return ending


def _rewind(rewind: RewindEntry) -> Iterator[str]:
    yield one_line(f"{one_line(rewind.time)}  Rewound to {rewind.step_id} by {who(rewind.actor)}")


def quoted(mark: str, text: str, limit: int | None) -> Iterator[str]:
    """Every line has the mark, so that no text can pass for an entry."""
    return (f"  {mark} {line}".rstrip(" ") for line in shortened(text, limit).rstrip("\n").split("\n"))


def span(span: timedelta) -> str:
    """Such as 0.4s, 3m 20s or 2d 5h."""
    if (seconds := max(span.total_seconds(), 0)) < 10:
        return f"{seconds:.1f}s"
    parts: list[str] = []
    for unit, size in _UNITS:
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append(f"{count:.0f}{unit}")
    return " ".join(parts[:2])
