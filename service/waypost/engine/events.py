"""The events of one commit, and their stored form: a JSON array of [type, origin, node id, payload]."""

from itertools import pairwise
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw, Struct

from waypost.languages.values import Json

_encode_into = msgspec.json.Encoder().encode_into
_STORED_AS = {"branch": "b", "path": "p", "call": "c", "depth": "d", "caller": "n"}


class Origin(Struct, omit_defaults=True, frozen=True, gc=False, rename=_STORED_AS):
    """Where an event comes from. Each event stores one, so it is kept short."""

    branch: str = ""
    path: str = ""
    """The session id, less the execution's id."""
    call: int = 0
    depth: int = 0
    caller: str = ""


Event: TypeAlias = tuple[str, Origin, str, Json] | tuple[str]
"""Type, origin, node id, and a payload that encodes as an object. A type alone repeats the rest of the event before."""


class EventLog(Struct):
    _encoded_up_to: int
    """The sequence of the last event that is encoded, or that an earlier commit has stored."""
    _encoded: bytearray = bytearray()
    pending: list[Event] = []
    """The events that are not yet encoded."""

    @property
    def sequence(self) -> int:
        """The sequence of the last event."""
        return self._encoded_up_to + len(self.pending)

    def encode(self) -> bytearray:
        """All the events so far. A long slice of work calls this as it goes, to learn their size."""
        if events := self.pending:
            seam = max(len(self._encoded) - 1, 0)  # The closing bracket, which becomes a comma.
            _encode_into(events, self._encoded, seam)
            if seam:
                self._encoded[seam] = ord(",")
            self._encoded_up_to += len(events)
            events.clear()
        return self._encoded


class StoredEvent(Struct, array_like=True, gc=False):
    type: str
    origin: Origin = Origin()
    node: str = ""
    payload: Raw = Raw()


_decode = msgspec.json.Decoder(list[StoredEvent]).decode


def decode_events(text: bytes) -> list[StoredEvent]:
    events = _decode(text)
    for last, event in pairwise(events):
        if not event.payload:
            event.origin, event.node, event.payload = last.origin, last.node, last.payload
    return events


class Piece(NamedTuple):
    """Some whole events in a commit's text."""

    offset: int
    length: int
    later: int
    """How many events come after them."""


def cut_events(text: bytes, size: int) -> list[Piece]:
    """Pieces of about `size` bytes. None begins with a type alone, which needs the event before it."""
    events, pieces, first, end = msgspec.json.decode(text, type=list[Raw]), [], 1, 1
    for number, event in enumerate(events):
        if end - first > size and text[end + len(event) - 2] != ord('"'):
            pieces.append(Piece(first, end - 1 - first, len(events) - number))
            first = end
        end += len(event) + 1
    return [*pieces, Piece(first, end - 1 - first, 0)]
