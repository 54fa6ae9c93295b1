"""Moves permissions.json so that no crash can lose it: copy, let the database commit, then remove the spare copy.

Which copy is spare depends on whether the commit happened, so a record written first lists both. It also tells what a
crash left behind from a user's file: without it, a stale copy would block a later conversion to its folder.
The caller holds the project's row lock around each step.
"""

from uuid import UUID

import msgspec
from msgspec import Struct

from waypost.errors import Reason, Refusal
from waypost.workspaces import files
from waypost.workspaces.folders import are_one
from waypost.workspaces.paths import Layout, Place
from waypost.workspaces.permissions import NAME, content_at, unwritable


class Record(Struct, frozen=True):
    fingerprint: str
    copies: tuple[Place, ...]
    """The source, and the destination unless it had the file already."""


class Move:
    def __init__(self, layout: Layout, project_id: UUID) -> None:
        # No project's folder has a dot in its name.
        self._records, self._name = layout.managed(".moves"), f"{project_id}.json"

    def copy(self, source: Place, destination: Place) -> None:
        """The bytes go as they are, valid or not. With no file at the source, one at the destination is adopted."""
        if source.path == destination.path or (content := content_at(source)) is None:
            return
        present = content_at(destination)
        if present not in (None, content):
            raise _conflict(source, destination)
        record = Record(files.fingerprint(content), (source, destination) if present is None else (source,))
        try:
            files.write(self._records, self._name, msgspec.json.encode(record), make_folder=True, replace=True)
        except OSError as error:
            raise Refusal(Reason.WORKSPACE_UNUSABLE, unwritable(self._records, error)) from None
        try:
            if present is None:
                files.write(destination, NAME, content, make_folder=True, replace=False)
        except FileExistsError:
            raise _conflict(source, destination) from None
        except OSError as error:
            raise Refusal(Reason.WORKSPACE_UNUSABLE, unwritable(destination, error)) from None

    def unfinished(self) -> Record | None:
        try:
            content = files.read(self._records, self._name)
            return msgspec.json.decode(content, type=Record) if content else None
        except (OSError, msgspec.DecodeError):
            return None  # The copies then count as a user's files, which is the safe side.

    def finish(self, record: Record, home: Place, spares: list[Place]) -> None:
        """Remove the spares that nobody has edited, provided that the project's home has a file. Raises OSError."""
        for spare in spares:
            untouched = files.fingerprint(files.read(spare, NAME)) == record.fingerprint
            if untouched and files.read(home, NAME) is not None and not are_one(spare, home):
                files.remove(spare, NAME)
        files.remove(self._records, self._name)


def _conflict(source: Place, destination: Place) -> Refusal:
    return Refusal(
        Reason.PERMISSIONS_CONFLICT,
        f"{destination.path} has a different {NAME} from the project's in {source.path}, and Waypost overwrites "
        "neither; remove the one that you do not want, and try again",
    )
