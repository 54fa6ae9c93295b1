"""What a frame can wait for, how a wait ends, and what the frame then resumes with."""

import re
from enum import StrEnum
from typing import Final, NamedTuple, TypeAlias, final

from msgspec import Raw, Struct

from waypost.languages.values import Json

_WAIT_ID = re.compile(r"([0-9]{1,15})-[0-9a-f]{1,16}")


class WaitKind(StrEnum):
    AGENT = "agent"
    MATERIALIZE = "materialize"
    LOCK = "lock"
    TASK = "task"
    SLEEP = "sleep"
    RETRY = "retry"
    SIGNAL = "signal"


class Awaited(StrEnum):
    """Who or what ends a wait."""

    AGENT = "agent"
    PERSON = "person"
    WORKER = "worker"
    TIMER = "timer"
    SIGNAL = "signal"


AWAITED_BITS: Final = {Awaited.AGENT: 1, Awaited.PERSON: 2, Awaited.WORKER: 4, Awaited.TIMER: 8, Awaited.SIGNAL: 16}
"""As they are stored."""
STEP_BITS: Final = AWAITED_BITS[Awaited.AGENT] | AWAITED_BITS[Awaited.PERSON]


class Traits(Struct, frozen=True):
    awaits: Awaited
    is_step: bool = False
    """A caller sees it and answers it. The time that it is open does not count against the budget."""
    holds_slot: bool = False
    """It counts against the `concurrency` limit."""
    is_listed: bool = False
    """It has a row in the table of waits, so that it can be found without knowing its execution. So has a step with
    a queue."""


TRAITS: Final = {
    WaitKind.AGENT: Traits(Awaited.AGENT, is_step=True),
    WaitKind.MATERIALIZE: Traits(Awaited.AGENT, is_step=True),
    WaitKind.LOCK: Traits(Awaited.PERSON, is_step=True, is_listed=True),
    WaitKind.TASK: Traits(Awaited.WORKER, holds_slot=True, is_listed=True),
    WaitKind.SLEEP: Traits(Awaited.TIMER, holds_slot=True),
    WaitKind.RETRY: Traits(Awaited.TIMER),
    WaitKind.SIGNAL: Traits(Awaited.SIGNAL, is_listed=True),
}


class Wait(Struct, omit_defaults=True):
    kind: WaitKind
    id: str = ""
    """Names a step, a task or a wait for a signal. Only a wait that has an id is a point in the history."""
    due: float = 0
    notes: dict[str, str | None] = {}
    """The notes that a step's text quotes, so that the text can be rendered again instead of stored."""
    revision: int = 0
    """Grows when a migration changes what the step shows, which voids its grants."""
    reserved: dict[str, float] = {}
    size: int = 0
    """Bytes of its notes, or of its task's arguments."""
    stage: str = ""
    """The stage that a task asks for."""
    limit_key: bytes = b""
    """A digest of the value by which the stage limits its running tasks."""
    opened_at: float = 0
    """0 in a wait that format 1 stored."""
    queue: str = ""
    lost_claims: int = 0
    """Set when a step has lost its last claim, just before its node fails."""

    @property
    def is_listed(self) -> bool:
        return bool(self.queue) or TRAITS[self.kind].is_listed

    @property
    def is_claimable(self) -> bool:
        return bool(self.queue) and TRAITS[self.kind].awaits is Awaited.AGENT


def opening_sequence(wait_id: str) -> int | None:
    """The sequence of the event that opened a step or a task; None if the text is no such id."""
    return int(match[1]) if (match := _WAIT_ID.fullmatch(wait_id)) else None


class Outcome(StrEnum):
    """How a wait ended. From CANCELLED on, these are the causes for which frames are unwound."""

    OPEN = "open"
    ANSWERED = "answered"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    TELEPORTED = "teleported"
    SIBLING_FAILED = "sibling_failed"
    TERMINATED = "terminated"
    BUDGET_EXCEEDED = "budget_exceeded"
    REWOUND = "rewound"
    COMPLETED = "completed"
    CAUGHT = "caught"


ORDERLY: Final = (Outcome.COMPLETED, Outcome.CAUGHT)
"""The ways in which a `try` comes to its end. They close no wait."""


class Terms(NamedTuple):
    """How a task or a queued step is served. None is no limit."""

    max_losses: int
    lease_seconds: float | None = None
    """None for a step, whose claimant chooses."""
    timeout_seconds: float | None = None
    wait_seconds: float | None = None
    limit_key: bytes | None = None
    limit_count: int | None = None


class Task(NamedTuple):
    """Work for a backend worker."""

    stage: str
    arguments: Raw
    terms: Terms


class Fence(NamedTuple):
    """A commit that closes a task or a queued step is made only if the caller may still do so."""

    wait: Wait
    branch: str
    token: str
    """The lease or the claim that must hold it; empty if nobody may be holding it."""


@final
class Answer(Struct):
    """What an agent handed in, or a signal's name and payload."""

    value: Json


@final
class Decision(Struct):
    """What a person said at a lock."""

    approved: bool
    comment: str
    step_id: str


@final
class TaskResult(Struct, omit_defaults=True):
    outputs: dict[str, Json]
    charges: dict[str, float]
    error: tuple[str, str] | None
    """Its name and message."""
    timed_out: bool
    reserved: dict[str, float] | None = None
    """What was charged when the task opened. None once the charges are settled."""


ResumeValue: TypeAlias = Answer | Decision | TaskResult
