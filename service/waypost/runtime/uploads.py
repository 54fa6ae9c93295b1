"""Takes in one file set, as its bytes arrive. It holds a few chunks at a time, and never a whole file."""

import asyncio
import codecs
from collections.abc import Callable
from hashlib import sha256
from uuid import uuid4

from msgspec import structs

from waypost.errors import Reason, Refusal
from waypost.languages.faults import Fault, shorten
from waypost.languages.values import MIB, encode
from waypost.materialize.paths import check_paths
from waypost.materialize.stored import MAX_STORED_BYTES, MAX_STORED_FILE_BYTES, MAX_STORED_FILES, Manifest, StoredFile
from waypost.store import files
from waypost.store.database import Database, Queryable
from waypost.store.files import CHUNK_BYTES

_BATCH_BYTES, _BATCH_CHUNKS = 4 * MIB, 1000
_MAX_PATH_BYTES = 2 * MIB
"""Of all the paths together."""
_new_decoder: Callable[[], codecs.IncrementalDecoder] = codecs.getincrementaldecoder("utf-8")


class _Incoming:
    """One file."""

    def __init__(self, path: str, executable: bool) -> None:
        self.path, self.executable, self.blob_id = path, executable, files.new_blob_id()
        self.size, self.chunks, self.rest = 0, 0, b""
        self._hash = sha256()
        self._decoder: codecs.IncrementalDecoder | None = _new_decoder()

    def take(self, data: bytes, is_last: bool = False) -> None:
        self._hash.update(data)
        try:
            if self._decoder and "\0" in self._decoder.decode(data, is_last):
                self._decoder = None
        except UnicodeDecodeError:
            self._decoder = None

    def stored(self) -> StoredFile:
        self.take(b"", is_last=True)
        return StoredFile(self.path, self.size, self.executable, bool(self._decoder), self._hash.digest(), self.blob_id)


class Upload:
    def __init__(self, db: Database, user_id: int, quota: int, used: int) -> None:
        self._db, self._user_id, self._set_id, self._quota, self._used = db, user_id, uuid4(), quota, used
        self.id = uuid4()
        """That of the hold which keeps it."""
        self.files: list[StoredFile] = []
        self._open: _Incoming | None = None
        self._new_blobs: list[int] = []
        self._chunks: list[tuple[int, int, bytes]] = []
        self._buffered = self._path_bytes = self.size = 0
        self._looked_up = self._repeated_bytes = 0
        self._seen: set[bytes] = set()
        self._writing: asyncio.Future[None] | None = None

    async def begin(self) -> None:
        self._writing = asyncio.ensure_future(files.begin(self._db, self._user_id, self._set_id, self.id))
        await self.settle()

    def begin_file(self, path: str, executable: bool, digest: bytes) -> None:
        """With a digest, the file is one that the user has already, and no bytes follow."""
        self._end_file()
        self._path_bytes += len(path.encode())
        if len(self.files) >= MAX_STORED_FILES or self._path_bytes > _MAX_PATH_BYTES:
            raise Refusal(Reason.TOO_LARGE, f"an upload holds at most {MAX_STORED_FILES:,} files, and 2 MiB of paths")
        if "\\" in path:
            raise Refusal(Reason.INVALID_REQUEST, f"the file path {shorten(path, 200)!r} has a backslash")
        _check([path])
        if digest:
            self.files.append(StoredFile(path, 0, executable, digest=digest))
        else:
            self._open = _Incoming(path, executable)
            self._new_blobs.append(self._open.blob_id)

    async def add(self, data: bytes) -> None:
        if (file := self._open) is None:
            raise Refusal(Reason.INVALID_REQUEST, "data must follow the path of a file that has no digest")
        file.size, self.size = file.size + len(data), self.size + len(data)
        if file.size > MAX_STORED_FILE_BYTES:
            raise Refusal(Reason.TOO_LARGE, f"{shorten(file.path, 200)!r} passes the limit of 100 MiB for a file")
        self._check_size(self.size, file.size)
        await self._check_ended_files(self.size - file.size)
        if len(data) > MIB // 4:
            await asyncio.to_thread(file.take, data)
        else:
            file.take(data)
        data = file.rest + data if file.rest else data
        whole = len(data) - len(data) % CHUNK_BYTES
        for offset in range(0, whole, CHUNK_BYTES):
            self._queue(file, data[offset : offset + CHUNK_BYTES])
        file.rest = data[whole:]
        if self._buffered >= _BATCH_BYTES or len(self._chunks) >= _BATCH_CHUNKS:
            await self._flush()

    async def finish(self) -> None:
        """Write what is left. Then call `seal`."""
        self._end_file()
        _check([file.path for file in self.files])
        await self._flush()
        await self.settle()

    async def settle(self) -> None:
        """Wait for the write that is in flight. It outlives a call that is cut, so that the cleanup can follow it."""
        if self._writing:
            await asyncio.shield(self._writing)

    async def seal(self, db: Queryable, is_folder: bool) -> None:
        """In a transaction. Each file is matched with the bytes that the user has already."""
        if not is_folder and (len(self.files) != 1 or "/" in self.files[0].path):
            raise Refusal(Reason.INVALID_REQUEST, "an upload that is no folder holds one file, whose path is its name")
        await files.lock(db, self._user_id)
        known = await files.known(db, self._user_id, {file.digest for file in self.files})
        fresh = {file.digest: file for file in self.files if file.blob_id and file.digest not in known}
        known |= fresh
        if lacking := next((file for file in self.files if file.digest not in known), None):
            problem = f"no stored file has the digest of {shorten(lacking.path, 200)!r}; send its bytes"
            raise Refusal(Reason.FILES_NOT_FOUND, problem)
        stored = [structs.replace(known[it.digest], path=it.path, executable=it.executable) for it in self.files]
        manifest = Manifest(sorted(stored, key=lambda file: file.path), is_folder)
        added = sum(file.size for file in fresh.values())
        self._check_size(sum(file.size for file in stored), added and added + await files.used_bytes(db, self._user_id))
        digest = sha256(encode([(it.path, it.executable, it.digest) for it in manifest.files])).digest()
        await files.seal(db, self._set_id, manifest, digest, fresh.values())
        self.files = stored

    async def _check_ended_files(self, size: int) -> None:
        """Only a whole file can be told from one that the user has already, and that one takes none of the quota."""
        if not size or self._used + size - self._repeated_bytes <= self._quota:
            return
        ended, self._looked_up = self.files[self._looked_up :], len(self.files)
        if ended:
            self._seen.update(await files.known(self._db, self._user_id, {file.digest for file in ended}))
        for file in ended:
            self._repeated_bytes += file.size if file.digest in self._seen else 0
            self._seen.add(file.digest)
        if added := size - self._repeated_bytes:
            self._check_size(size, self._used + added)

    def _check_size(self, size: int, used: int) -> None:
        if size > MAX_STORED_BYTES:
            raise Refusal(Reason.TOO_LARGE, "the files pass the limit of 1 GiB for an upload")
        if used > self._quota:
            problem = f"the files would pass your quota of {self._quota // MIB:,} MiB; delete executions that hold some"
            raise Refusal(Reason.FILE_QUOTA_SPENT, problem)

    def _end_file(self) -> None:
        file, self._open = self._open, None
        if file:
            if file.rest:
                self._queue(file, file.rest)
            self.files.append(file.stored())

    def _queue(self, file: _Incoming, chunk: bytes) -> None:
        self._chunks.append((file.blob_id, file.chunks, chunk))
        file.chunks += 1
        self._buffered += len(chunk)

    async def _flush(self) -> None:
        """Begin to write the batch, so that the next one can arrive meanwhile."""
        await self.settle()
        batch = (self._new_blobs, self._chunks)
        self._new_blobs, self._chunks, self._buffered = [], [], 0
        self._writing = asyncio.ensure_future(files.write(self._db, self._user_id, self._set_id, *batch))


def _check(paths: list[str]) -> None:
    try:
        check_paths(paths)
    except Fault as fault:
        raise Refusal(Reason.INVALID_REQUEST, fault.message) from None
