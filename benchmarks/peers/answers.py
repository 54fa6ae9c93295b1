"""The peers' check of an answer, which in Waypost is the step's schema."""

import msgspec

from benchmarks.workflows import Document


class _Answer(msgspec.Struct):
    summary: str
    score: int
    done: bool


def is_done(answer: Document) -> bool:
    """Raises if the answer is malformed."""
    return msgspec.convert(answer, _Answer).done
