"""Files into an uncompressed tar archive."""

import tarfile
from collections.abc import Sequence
from functools import lru_cache

from waypost.materialize.files import File

# Fixed, so that equal content gives equal bytes. Not zero, which GNU tar warns of and zip cannot store.
_MODIFIED = 946_684_800  # 2000-01-01


def build_archive(files: Sequence[File]) -> bytes:
    """Regular files in the order given, with no entries for directories."""
    pieces = []
    for file in files:
        size = len(file.content)
        # TarFile would copy each body twice more, 16 KiB at a time.
        pieces += [_header(file.path, size), file.content, bytes(-size % tarfile.BLOCKSIZE)]
    pieces.append(bytes(2 * tarfile.BLOCKSIZE))
    return b"".join([*pieces, bytes(-sum(map(len, pieces)) % tarfile.RECORDSIZE)])


@lru_cache(1024)
def _header(path: str, size: int) -> bytes:
    member = tarfile.TarInfo(path)
    member.size, member.mode, member.mtime = size, 0o644, _MODIFIED
    # Names go as plain bytes. A pax header would have tar convert them, and bsdtar fails at that in the C locale.
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")
