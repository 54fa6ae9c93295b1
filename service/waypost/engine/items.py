"""Lets a step of a wide execution run on a part of its state, so that it stays cheap when the cache has no copy.

An *item* is a child of an outermost wide block, with all that is below it. It is *idle* if it only waits for steps.
A partial state has every frame that is in no item, every item that is not idle, and a few idle ones: those that the
call names, and those that come first in each order that a commit or a reply reads. Whatever needs more raises
NeedsWhole, and is run again on the whole state.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection
from typing import NamedTuple

from waypost.engine.context import STEPS_IN_A_REPLY
from waypost.engine.frames import BLOCKED, DONE, Frame
from waypost.engine.state import NeedsWhole, Rest, State
from waypost.engine.waits import AWAITED_BITS, TRAITS, Awaited, opening_sequence

WIDE = 32
FIRST_STEPS, FIRST_WAITS = STEPS_IN_A_REPLY + 1, 2
"""How many are read in the order of steps, and in each order by time. One of them may be the step that closes."""
_LONGEST_BRANCH = 200
_ABSENT = 0
"""Stands among a block's children for those that were not read."""


class Focus(NamedTuple):
    """All that a call wants of the idle items."""

    step_ids: Collection[str]
    branch: str = ""
    """The reply shows the first steps of this branch, or if it is empty, of the execution."""
    shows_first: bool = True
    other_branches: Collection[str] = ()

    @property
    def keys(self) -> list[int]:
        return list(filter(None, map(opening_sequence, self.step_ids)))

    @property
    def branches(self) -> list[bytes]:
        """The names that the branches' items may have."""
        paths = (it[:_LONGEST_BRANCH].split("/") for it in (self.branch, *self.other_branches) if it)
        return list({"/".join(parts[: last + 1]).encode() for parts in paths for last in range(len(parts))})


class FrameIndex(NamedTuple):
    """The columns by which the database finds a frame that is in an item."""

    item: int | None = None
    is_idle: bool = False
    item_branch: bytes | None = None
    """For the item's own frame."""
    step_key: int | None = None
    awaited: int | None = None
    step_order: bytes | None = None
    due: float | None = None


NO_ITEM = FrameIndex()


def _is_wide(frame: Frame) -> bool:
    return bool(frame.progress and frame.progress.total > WIDE and not frame.node.in_turn)


def _item_of(state: State, frame: Frame, known: dict[int, Frame | None]) -> Frame | None:
    """`known` keeps what was found on the way, so that many frames of one deep branch take linear time."""
    path = []
    while frame.id not in known and frame.place.origin.branch:
        path.append(frame)
        frame = state.frames[frame.parent]
    item = known.get(frame.id)
    for inner in reversed(path):
        item = known[inner.id] = item or (inner if _is_wide(state.frames[inner.parent]) else None)
    return item


def index_of(state: State, frame: Frame, known: dict[int, Frame | None]) -> FrameIndex:
    item = _item_of(state, frame, known)
    if item is None:
        return NO_ITEM
    name, wait = frame.place.origin.branch.encode() if item is frame else None, frame.wait
    if wait and TRAITS[wait.kind].is_step and not frame.frozen_at:
        awaited = AWAITED_BITS[TRAITS[wait.kind].awaits]
        return FrameIndex(item.id, True, name, opening_sequence(wait.id), awaited, frame.place.order, wait.due or None)
    is_idle = (frame.phase is BLOCKED and not frame.departure) or (frame.phase is DONE and item is not frame)
    return FrameIndex(item.id, is_idle and not frame.frozen_at, name)


def mark_partial(state: State, rest: Rest, counts: dict[Awaited, int], size: int) -> None:
    """`counts` and `size` are those of the whole state. If all of its steps were read, it is whole."""
    for awaited in (Awaited.AGENT, Awaited.PERSON):
        if absent := counts.get(awaited, 0) - len(state.waiting.get(awaited, ())):
            rest.counts[awaited] = absent
    if not rest.counts:
        return
    state.rest, rest.size, state.size = rest, size - state.size, size
    known: dict[int, Frame | None] = {}
    for frame in state.frames.values():
        if _is_wide(frame) and not _item_of(state, frame, known):
            rest.blocks.add(frame.id)
            state.children.setdefault(frame.id, {})[_ABSENT] = None


def branch_test(state: State) -> Callable[[str], bool]:
    """Tells whether a partial state knows all about a branch that the focus named. It does if the branch is in an item,
    since a live one was read with its item."""
    blocks = (state.frames[id] for id in state.rest.blocks) if state.rest else ()
    items = tuple(f"{it.place.origin.branch}/{it.node.id}[".removeprefix("/") for it in blocks)
    return lambda branch: len(branch) <= _LONGEST_BRANCH and branch.startswith(items)


def check_enough(state: State, focus: Focus, now: float) -> None:
    """Raise NeedsWhole unless the items that were read still give the right reply, and the right summary to store."""
    rest = state.rest
    assert rest
    for awaited in rest.counts:
        oldest = state.frames[alike[0][1]].wait if (alike := state.waiting.get(awaited)) else None
        if not oldest or (opening_sequence(oldest.id) or 0) > rest.last_keys.get(AWAITED_BITS[awaited], 0):
            raise NeedsWhole
    if rest.last_due and not (now < rest.last_due and state.timers and state.timers[0][0] <= rest.last_due):
        raise NeedsWhole
    if focus.branch:
        if not branch_test(state)(focus.branch):
            raise NeedsWhole
    elif focus.shows_first and bisect_right(state.open, rest.last_step or (b"", 0)) < STEPS_IN_A_REPLY:
        raise NeedsWhole
