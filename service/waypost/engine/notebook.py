"""A user's notes, and their rules. The quota is small, so a commit that uses notes reads them all at one revision."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from waypost.languages.faults import Fault, shorten
from waypost.languages.values import KIB, MIB

MAX_NOTE_BYTES = 100 * KIB
QUOTA_BYTES = MIB
QUOTA_NOTES = 2000
MAX_TAGS = 10
QUOTA_ERROR = "NoteQuotaError"
_KEY = re.compile(r"[A-Za-z0-9_-]{1,100}")


class Note(Struct, frozen=True):
    key: str
    value: str
    tags: Sequence[str]
    version: int
    created: float
    updated: float
    serial: int
    """Orders the user's saves, which their times may not."""


class Draft(Struct, frozen=True):
    key: str
    value: str
    tags: Sequence[str]


class Notebook:
    def __init__(self, revision: int, notes: Iterable[Note]) -> None:
        self.revision = revision
        self.notes = {note.key: note for note in notes}
        self.changed: dict[str, Note | None] = {}
        self._serial = max((note.serial for note in self.notes.values()), default=0)
        self._bytes = sum(len(note.value.encode()) for note in self.notes.values())

    def text(self, key: str) -> str | None:
        note = self.notes.get(key)
        return note.value if note else None

    def search(self, tag: str, key_part: str) -> list[Note]:
        """Most recently saved first."""
        if not key_part.isascii():
            return []
        part = key_part.lower()
        found = [note for note in self.notes.values() if part in note.key.lower() and (not tag or tag in note.tags)]
        return sorted(found, key=lambda note: -note.serial)

    def draw_up(self, drafts: Sequence[Draft], now: float) -> list[Note]:
        """The notes that saving the drafts would make, if the rules and the quota allow them all."""
        sizes = {draft.key: _checked_size(draft) for draft in drafts}
        total = self._bytes + sum(size - self._size(key) for key, size in sizes.items())
        if total > QUOTA_BYTES:
            raise Fault(QUOTA_ERROR, f"the notes would take {total} bytes, and the quota is 1 MiB; delete some")
        if len(self.notes) + sum(key not in self.notes for key in sizes) > QUOTA_NOTES:
            raise Fault(QUOTA_ERROR, f"the quota is {QUOTA_NOTES} notes; delete some")
        notes: list[Note] = []
        latest: dict[str, Note] = {}
        for serial, draft in enumerate(drafts, self._serial + 1):
            old = latest.get(draft.key) or self.notes.get(draft.key)
            version, created = (old.version + 1, old.created) if old else (1, now)
            latest[draft.key] = Note(draft.key, draft.value, draft.tags, version, created, now, serial)
            notes.append(latest[draft.key])
        return notes

    def put(self, notes: Iterable[Note]) -> None:
        for note in notes:
            self._bytes += len(note.value.encode()) - self._size(note.key)
            self.notes[note.key] = self.changed[note.key] = note
            self._serial = note.serial

    def delete(self, key: str) -> None:
        self._bytes -= self._size(key)
        del self.notes[key]
        self.changed[key] = None

    def _size(self, key: str) -> int:
        return len((self.text(key) or "").encode())


def _checked_size(draft: Draft) -> int:
    if not _KEY.fullmatch(draft.key):
        raise Fault("NoteError", f"the note key {shorten(draft.key)!r} is not 1 to 100 of A-Z, a-z, 0-9, _ and -")
    if len(draft.tags) > MAX_TAGS or not all(1 <= len(tag) <= 50 for tag in draft.tags):
        raise Fault("NoteError", f"the note '{draft.key}' may have {MAX_TAGS} tags, of 1 to 50 characters each")
    if (size := len(draft.value.encode())) > MAX_NOTE_BYTES:
        raise Fault("NoteError", f"the value of the note '{draft.key}' has {size} bytes, and the limit is 100 KiB")
    return size
