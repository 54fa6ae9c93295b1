"""What the clients were told, kept for the checker."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Told(NamedTuple):
    """The last word on one answer, after any repeats."""

    value: str | None
    outcome: str
    """`accepted`, `replayed` or `refused`."""
    in_doubt: bool
    """An earlier try got no reply, and so may have committed."""


@dataclass
class Record:
    """Of one execution."""

    flow: str = ""
    steps: dict[str, list[Told]] = field(default_factory=lambda: defaultdict(list))
    tasks: dict[str, list[Told]] = field(default_factory=lambda: defaultdict(list))
    places: dict[str, str] = field(default_factory=dict)
    """By the id of a step or a task."""
    streamed: list[int] = field(default_factory=list)
    """The sequences of its answers, as WatchAll gave them."""
    ending: object = None
    """The reply that showed it completed."""


@dataclass
class Ledger:
    records: dict[str, Record] = field(default_factory=lambda: defaultdict(Record))
    counts: Counter = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


def taken(told):
    """The values that a client was told were applied."""
    return {it.value for it in told if it.outcome != "refused"}
