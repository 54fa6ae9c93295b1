"""Lists the files of this machine that go into one upload, and refuses by name what cannot be sent."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from waypost.documents.document import DocumentError, Position
from waypost.documents.files import label
from waypost.documents.ignoring import IgnoreRules, tracked_despite_rules
from waypost.languages.values import MIB

# The server's limits, so that too much is refused before it is read. A test compares them.
MAX_FILE_BYTES = 100 * MIB
MAX_FILES = 10_000
MAX_TOTAL_BYTES = 1024 * MIB


class LocalFile(NamedTuple):
    path: str
    """Inside the upload."""
    size: int
    executable: bool
    origin: Path | bytes
    """Where it is, or its bytes if they have been read."""

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if isinstance(self.origin, bytes):
            yield io.BytesIO(self.origin)
            return
        # A link or a pipe may have taken the file's place since it was listed.
        with _naming(self.origin), open(self.origin, "rb", opener=_open_plain) as file:
            yield file


class Listing:
    """Its methods raise DocumentError."""

    def __init__(self) -> None:
        self._files: dict[str, LocalFile] = {}
        self._size = self._linked_folders = 0

    @property
    def files(self) -> list[LocalFile]:
        return [self._files[path] for path in sorted(self._files)]

    def add_attachment(self, place: Path) -> bool:
        """A file under its own name, or all that a folder holds. True for a folder."""
        with _naming(place):
            is_folder = stat.S_ISDIR(place.lstat().st_mode)
        self._walk(place, "" if is_folder else place.name, None, None)
        return is_folder

    def add_source(self, workflow: Path, path: str) -> int:
        """A file or a folder of a workflow, less what git ignores in it. Returns how many files that is."""
        place, root = workflow / path, workflow.resolve()
        real = _follow(place, root, "the workflow's folder")
        with _naming(place):
            rules = IgnoreRules.of(real, root) if real.is_dir() else None
            tracked = tracked_despite_rules(real) if rules else []
        count = self._walk(real if place.is_symlink() else place, path, real, rules)
        return count + sum(self._walk(real / name, _below(path, name), real, None) for name in tracked)

    def add(self, file: LocalFile, place: Path) -> None:
        if file.path in self._files:
            return
        if label(Path(file.path)) != file.path:
            raise _refusal(place, "its name is not UTF-8; rename it")
        if "\\" in file.path:
            raise _refusal(place, "its name has a backslash; rename it")
        if file.size > MAX_FILE_BYTES:
            raise _refusal(place, "it passes the limit of 100 MiB for a file")
        self._files[file.path] = file
        self._size += file.size
        if len(self._files) > MAX_FILES or self._size > MAX_TOTAL_BYTES:
            raise _refusal(place, f"with it, the files pass the limits of {MAX_FILES:,} files and 1 GiB")

    def _walk(self, start: Path, path: str, source: Path | None, rules: IgnoreRules | None) -> int:
        """Links are followed only within a `source`."""
        count, pending = 0, [(start, path, rules)]
        while pending:
            place, path, rules = pending.pop()
            with _naming(place):
                origin, status = place, place.lstat()
                if stat.S_ISLNK(status.st_mode):
                    status = (origin := self._target(place, source)).stat()
                if stat.S_ISDIR(status.st_mode):
                    pending += _entries(place, path, rules)
                elif stat.S_ISREG(status.st_mode):
                    self.add(LocalFile(path, status.st_size, bool(status.st_mode & stat.S_IXUSR), origin), place)
                    count += 1
                else:
                    raise _refusal(place, "it is a device, a pipe or a socket, and only plain files can be sent")
        return count

    def _target(self, link: Path, source: Path | None) -> Path:
        if source is None:
            raise _refusal(link, "it is a symbolic link, and only plain files can be attached")
        real = _follow(link, source, "the source folder")
        if real.is_dir():
            # Links to folders can multiply without end, even if no file is ever reached.
            self._linked_folders += 1
            if self._linked_folders > MAX_FILES or any(real == folder.resolve() for folder in link.parents):
                raise _refusal(link, "the link leads in a circle, or is one of too many links to folders")
        return real


def _entries(folder: Path, path: str, rules: IgnoreRules | None) -> Iterator[tuple[Path, str, IgnoreRules | None]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if rules is None or not (entry.name == ".git" or rules.ignores(entry.name, is_folder)):
                place = folder / entry.name
                inner = rules.inside(place) if rules and os.path.isdir(entry) else rules
                yield place, _below(path, entry.name), inner


def _below(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def _follow(place: Path, within: Path, name: str) -> Path:
    with _naming(place):
        real = Path(os.path.realpath(place, strict=True))
    if not real.is_relative_to(within):
        raise _refusal(place, f"a link leads out of {name}; copy the file in")
    if ".git" in real.relative_to(within).parts:
        raise _refusal(place, "nothing in .git is ever sent")
    return real


def _open_plain(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


@contextmanager
def _naming(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _refusal(place, f"cannot read it: {error.strerror}") from None


def _refusal(place: Path, problem: str) -> DocumentError:
    return DocumentError(Position(label(place)), problem)
