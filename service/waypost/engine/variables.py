"""A frame's variables: a plain dict to read, and a log of writes, so that storing it costs only what changed."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from operator import is_
from typing import NamedTuple, Protocol

import msgspec

from waypost.languages.faults import Fault, shorten
from waypost.languages.values import MAX_NESTING, MAX_VALUE_BYTES, MIB, Json, encode, is_too_deep

_PUNCTUATION = 4  # two quotes, a colon and a comma
_MAY_BE_DEEP, _FAR_TOO_LARGE = 2 * MAX_NESTING, 4 * MAX_VALUE_BYTES
_SHORTEST_PREFIX = 64
"""A shorter text is stored whole when it grows."""
_CAN_GROW = frozenset({list, str})


class Page(msgspec.Struct, array_like=True):
    """A batch of changes. The drops apply first."""

    values: dict[str, Json]
    dropped: tuple[str, ...] = ()
    appended: tuple[str, ...] = ()
    """For these names, `values` holds only what was added to the end of a list or a text."""


class Mapped(NamedTuple):
    """A field of a node's answer that is also copied to a variable."""

    node: str
    field: str
    variable: str


class Declared(Protocol):
    """What a write needs to know of its graph."""

    defaults: dict[str, Json]
    mapped: list[Mapped]


class Variables(msgspec.Struct, eq=False, gc=False):
    values: dict[str, Json]
    """A copy of the base (defaults, or the parent's variables), then the stored pages, then the recent changes."""
    size: int = 0
    """Bytes of JSON text, beyond those of the defaults, which stay in the definition."""
    base_size: int = 0
    recent: dict[str, Json] = {}
    dropped: tuple[str, ...] = ()
    grown_from: dict[str, int] | None = None
    """For each recent value that has only been appended to, the length that it had before."""
    pages: tuple[Page, ...] = ()
    log_id: int = 0
    """Names the stored pages. A compaction begins a new log, since the history may still need the old one."""
    is_pinned: bool = False
    """The history refers to this log, so its pages stay when the frame no longer needs them."""
    paged_bytes: int = 0
    compacted_bytes: int = 0

    def update(
        self,
        writes: dict[str, Json],
        drops: Collection[str] = (),
        limit: int = MAX_VALUE_BYTES,
        graph: Declared | None = None,
        dry_run: bool = False,
    ) -> None:
        """Drop, then write: all of it, or nothing. A value that extends a default is stored whole, because a
        migration may change the default under it."""
        size, values = self.size, self.values
        grown: dict[str, int] | None = None
        if drops:
            size -= _size_of(values, set(drops).difference(writes))
        for name in writes:
            value = writes[name]
            if name not in values:
                size += len(name) + _PUNCTUATION
            elif type(value) in _CAN_GROW and _extends(value, old := values[name]) and name not in drops:
                if not graph or old is not graph.defaults.get(name):
                    grown = grown or {}
                    grown[name] = len(old)
                size -= 1 if type(value) is list else 2  # The brackets or quotes are there, and a list gains a comma.
                value = value[len(old) :]
            else:
                size -= len(encode(values[name]))
            size += (length := len(text := encode(value)))
            if length <= _MAY_BE_DEEP:
                continue
            if is_too_deep(value, text.count(b"[") + text.count(b"{")):
                raise Fault("LimitError", f"'{shorten(name)}' would be nested more than {MAX_NESTING} levels deep")
            if size > _FAR_TOO_LARGE:
                break  # Already refused: do not encode a thousand more copies of one large value.
        if (
            size > limit
            and size > self.size
            and (size > _FAR_TOO_LARGE or size - _mapped_bytes(values | writes, graph) > limit)
        ):
            raise too_large()
        if dry_run:
            return
        if drops:
            self._drop(drops)
        if grown or self.grown_from:
            self._note_growth(writes, grown or {})
        self.size = size
        values |= writes
        self.recent |= writes

    def branch_off(self, writes: dict[str, Json]) -> "Variables":
        """The variables of a child: these, and some values that come out of a frame and so are within the limits."""
        values, size = self.values | writes, self.size
        for name in writes:
            size += len(encode(writes[name])) + len(name) + _PUNCTUATION
            if name in self.values:
                size -= _size_of(self.values, [name])
        return Variables(values, size, self.size, writes)

    def put(self, name: str, value: Json) -> None:
        """Write a value that comes out of another frame, and so is within the limits."""
        values = self.values
        self.size += len(encode(value)) + (-len(encode(values[name])) if name in values else len(name) + _PUNCTUATION)
        values[name] = self.recent[name] = value

    def recent_page(self) -> Page:
        if not (grown := self.grown_from):
            return Page(self.recent, self.dropped)
        values = {name: value[grown[name] :] if name in grown else value for name, value in self.recent.items()}
        return Page(values, self.dropped, tuple(grown))

    def changes(self) -> Page:
        """All that differs from the base, as one page of whole values."""
        latest = Page(self.recent, self.dropped)
        if not self.pages:
            return latest
        names: dict[str, Json] = {}
        dropped: dict[str, None] = {}
        for page in (*self.pages, latest):
            for name in page.dropped:
                names.pop(name, None)
                dropped[name] = None
            names |= page.values
        return Page({name: self.values[name] for name in names}, tuple(dropped))

    def rebase(self, base: dict[str, Json], recent: Page) -> None:
        """Work out the values from a base, the stored pages and the page of recent changes."""
        values = self.values = replay(base, (*self.pages, recent))
        self.recent, self.dropped = {name: values[name] for name in recent.values}, recent.dropped
        self.grown_from = {name: len(values[name]) - len(recent.values[name]) for name in recent.appended} or None

    def in_new_log(self, base: "Variables | None" = None) -> "Variables":
        """The same changes, whole and with no stored page. With `base`, they are made over those variables."""
        changes = self.changes()
        copy = Variables(self.values, self.size, self.base_size, dict(changes.values), changes.dropped)
        if base:
            copy.base_size = base.size
            copy.rebase(base.values, changes)
        return copy

    def _drop(self, names: Collection[str]) -> None:
        present = [name for name in names if name in self.values]
        for name in present:
            del self.values[name]
            self.recent.pop(name, None)
        self.dropped = tuple(dict.fromkeys((*self.dropped, *present)))

    def _note_growth(self, writes: Collection[str], grown: dict[str, int]) -> None:
        recent, before = self.recent, self.grown_from or {}
        still = {name: n for name, n in before.items() if name in recent and (name in grown or name not in writes)}
        self.grown_from = still | {name: n for name, n in grown.items() if name not in recent} or None


def replay(base: dict[str, Json], pages: Iterable[Page]) -> dict[str, Json]:
    """The values after these changes. What was appended is joined once, so that many pages take linear time."""
    values = base.copy()
    tails: dict[str, list[Json]] = {}
    for page in pages:
        for name in page.dropped:
            values.pop(name, None)
            tails.pop(name, None)
        if not (tails or page.appended):
            values |= page.values
            continue
        appended = set(page.appended)
        for name, value in page.values.items():
            if name in appended:
                tails.setdefault(name, [values[name]]).append(value)
            else:
                values[name] = value
                tails.pop(name, None)
    for name, pieces in tails.items():
        values[name] = "".join(pieces) if type(pieces[0]) is str else list(chain.from_iterable(pieces))
    return values


def _size_of(values: dict[str, Json], names: Iterable[str]) -> int:
    return sum(len(encode(values[name])) + len(name) + _PUNCTUATION for name in names if name in values)


def _extends(new: Json, old: Json) -> bool:
    if type(new) is not type(old) or not 0 < len(old) < len(new):
        return False
    if type(new) is str:
        return len(old) >= _SHORTEST_PREFIX and new.startswith(old)
    # Python's own equality would take 1 for 1.0 and for true, so items that are not the same objects compare as text.
    return all(map(is_, old, new)) or (old[-1] == new[len(old) - 1] and encode(old) == encode(new[: len(old)]))


def _mapped_bytes(values: dict[str, Json], graph: Declared | None) -> int:
    """The size of the variables that repeat a field of an answer. Each such pair counts once against the limit."""
    repeats: dict[str, Json] = {}
    for node, field, variable in graph.mapped if graph else ():
        entry = values.get(node)
        if variable != node and type(entry) is dict and field in entry and entry[field] == values.get(variable):
            repeats[variable] = entry[field]
    return sum(len(encode(value)) for value in repeats.values())


def too_large() -> Fault:
    return Fault("LimitError", f"a frame's variables would pass the limit of {MAX_VALUE_BYTES // MIB} MiB")


def glimpse(values: Mapping[str, Json], limit: int, hidden: Collection[str] = ()) -> tuple[dict[str, Json], list[str]]:
    """The variables that fit in `limit` bytes and are not hidden, and the names of the rest."""
    shown, omitted = {}, []
    for name, value in values.items():
        if name not in hidden and (size := len(encode(value)) + len(encode(name))) <= limit:
            shown[name] = value
            limit -= size
        else:
            omitted.append(name)
    return shown, omitted
