"""Files into an uncompressed tar archive."""

import io
import tarfile
from collections.abc import Sequence

from waypost.materialize.files import File

# Fixed, so that equal content gives equal bytes. Not zero, which GNU tar warns of and zip cannot store.
_MODIFIED = 946_684_800  # 2000-01-01


def build_archive(files: Sequence[File]) -> bytes:
    """Regular files in the order given, with no entries for directories."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
        for file in files:
            member = tarfile.TarInfo(file.path)
            member.size = len(file.content)
            member.mode = 0o644
            member.mtime = _MODIFIED
            archive.addfile(member, io.BytesIO(file.content))
    return buffer.getvalue()
