"""Files into an uncompressed tar archive."""

import tarfile
from collections.abc import Sequence
from functools import lru_cache

from waypost.languages.values import KIB
from waypost.materialize.files import File

# Fixed, so that equal content gives equal bytes. Not zero, which GNU tar warns of and zip cannot store.
_MODIFIED = 946_684_800  # 2000-01-01
_CHUNK_BYTES = 512 * KIB


def build_archive(files: Sequence[File]) -> list[bytes]:
    """Regular files in the order given, with no entries for directories. It comes in chunks of whole files, each
    below 2 MiB, since a large archive would take longer to join and cut again than to render."""
    chunks, pieces, size, sent = [], list[bytes](), 0, 0
    for file in files:
        if size - sent >= _CHUNK_BYTES:
            chunks.append(b"".join(pieces))
            pieces, sent = [], size
        # TarFile would copy each body twice more, 16 KiB at a time.
        entry = (_header(file.path, len(file.content)), file.content, bytes(-len(file.content) % tarfile.BLOCKSIZE))
        pieces += entry
        size += sum(map(len, entry))
    end = 2 * tarfile.BLOCKSIZE
    return [*chunks, b"".join([*pieces, bytes(end + -(size + end) % tarfile.RECORDSIZE)])]


@lru_cache(1024)
def _header(path: str, size: int) -> bytes:
    member = tarfile.TarInfo(path)
    member.size, member.mode, member.mtime = size, 0o644, _MODIFIED
    # Names go as plain bytes. A pax header would have tar convert them, and bsdtar fails at that in the C locale.
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")
