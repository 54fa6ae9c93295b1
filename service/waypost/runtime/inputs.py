"""The checks that every call's fields share: ids, names, JSON, request ids and page tokens."""

import base64
import re
import secrets
import time
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, Generic, TypeVar
from uuid import UUID

import msgspec

from waypost.errors import Reason, Refusal
from waypost.languages.faults import SourceError
from waypost.languages.values import MIB, Json, parse
from waypost.store.database import Id
from waypost.store.requests import Request

_Item = TypeVar("_Item")
_Mark = TypeVar("_Mark")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_canonical = msgspec.json.Encoder(order="sorted").encode
MAX_LABELS = 32


def new_id(now: float | None = None) -> UUID:
    """Ids sort by age: the time comes first, as in a UUID of version 7, and 62 random bits last. The version says 4,
    because workflows check an execution's id against a pattern that demands it."""
    ticks = int((now or time.time()) * 4096_000)
    return Id(((ticks >> 12) << 80 | 4 << 76 | (ticks & 0xFFF) << 64 | 2 << 62 | secrets.randbits(62)).to_bytes(16))


def read_id(field: str, text: str) -> UUID:
    try:
        return Id(text)
    except ValueError:
        raise Refusal(Reason.INVALID_REQUEST, f"{field} must be a UUID, as an earlier reply gave it") from None


def read_name(field: str, text: str, limit: int = 200, *, required: bool = True) -> str:
    if len(text) > limit or (required and not text.strip()) or _CONTROL.search(text):
        least = 1 if required else 0
        raise Refusal(
            Reason.INVALID_REQUEST, f"{field} must be {least} to {limit} characters, none a control character"
        )
    return text


def read_labels(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS or any("=" in name for name in labels):
        raise Refusal(Reason.INVALID_REQUEST, f"labels has at most {MAX_LABELS} entries, and no '=' in a name")
    for name, value in labels.items():
        read_name("a label's name", name, 63)
        read_name("a label's value", value, 255, required=False)
    return labels


def read_text(field: str, text: str, limit: int = 2000) -> str:
    if len(text) > limit:
        raise Refusal(Reason.TOO_LARGE, f"{field} has {len(text)} characters, and the limit is {limit}")
    return text


def read_json(field: str, text: str) -> Json:
    """Empty and `null` mean an empty object."""
    if len(text) * 4 > MIB and (size := len(text.encode())) > MIB:
        raise Refusal(Reason.TOO_LARGE, f"{field} has {size} bytes, and the limit is 1 MiB")
    try:
        value = parse(text) if text else None
    except SourceError as problem:
        raise Refusal(Reason.INVALID_JSON, f"{field}: {problem}") from None
    return {} if value is None else value


def read_object(field: str, text: str) -> dict[str, Json]:
    if not isinstance(value := read_json(field, text), dict):
        raise Refusal(Reason.INVALID_INPUT, f"{field} must be a JSON object")
    return value


def digest(*parts: Any) -> bytes:
    """Equal for values that differ only in the order of their keys."""
    return blake2b(_canonical(parts), digest_size=16).digest()


def read_request(
    user_id: int, request_id: str, call: str, *fields: Any, workflows: Sequence[str] = ()
) -> Request | None:
    """Keys that are narrowed to the same `workflows` have ids of their own, so that they learn of nobody else's."""
    if not request_id:
        return None
    scope = f"\n{digest(workflows).hex()}" if workflows else ""
    return Request(user_id, read_name("request_id", request_id) + scope, digest(call, *fields))


def write_token(mark: Any) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(mark)).decode()


def read_token(field: str, token: str, shape: Any) -> Any:
    try:
        mark = msgspec.json.decode(base64.b64decode(token[:4096], b"-_", validate=True), type=shape)
        if isinstance(mark, str) and _CONTROL.search(mark):
            raise ValueError
    except (ValueError, msgspec.DecodeError):
        raise Refusal(
            Reason.INVALID_PAGE_TOKEN, f"{field} is not one that this call gave; start again without it"
        ) from None
    return mark


class Paging(Generic[_Mark]):
    """One page of a list. Fetch `limit` items after `after`, and hand them to `cut`."""

    def __init__(self, page_size: int, page_token: str, start: _Mark) -> None:
        if page_size < 0:
            raise Refusal(Reason.INVALID_REQUEST, "page_size must not be negative")
        self.size = min(page_size or 50, 200)
        self.limit = self.size + 1
        self.after: _Mark = read_token("page_token", page_token, type(start)) if page_token else start

    def cut(
        self, items: Sequence[_Item], mark: Callable[[_Item], _Mark], weigh: Callable[[_Item], int] | None = None
    ) -> tuple[Sequence[_Item], str]:
        """The page, and the token of the next one. With `weigh`, it ends early rather than pass 2 MiB."""
        count, total = 0, 0
        for item in items[: self.size]:
            total += weigh(item) if weigh else 0
            if count and total > 2 * MIB:
                break
            count += 1
        return items[:count], write_token(mark(items[count - 1])) if count < len(items) else ""
