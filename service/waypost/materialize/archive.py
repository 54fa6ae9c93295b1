"""Files into an uncompressed tar archive."""

import tarfile
from collections.abc import Sequence

from waypost.materialize.files import File

# Fixed, so that equal content gives equal bytes. Not zero, which GNU tar warns of and zip cannot store.
_MODIFIED = 946_684_800  # 2000-01-01


def build_archive(files: Sequence[File]) -> bytes:
    """Regular files in the order given, with no entries for directories."""
    pieces = []
    for file in files:
        member = tarfile.TarInfo(file.path)
        member.size, member.mode, member.mtime = len(file.content), 0o644, _MODIFIED
        # TarFile would copy each body twice more, 16 KiB at a time.
        pieces += [member.tobuf(tarfile.PAX_FORMAT, "utf-8"), file.content, bytes(-member.size % tarfile.BLOCKSIZE)]
    pieces.append(bytes(2 * tarfile.BLOCKSIZE))
    return b"".join([*pieces, bytes(-sum(map(len, pieces)) % tarfile.RECORDSIZE)])
