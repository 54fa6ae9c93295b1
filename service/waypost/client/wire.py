"""Between protobuf messages and Python values."""

import json
import uuid
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import Message

from waypost.client import models
from waypost.client.models import Json, Model

M = TypeVar("M", bound=Model)


class JsonText(str):
    """JSON that is text already. It is sent as written, so that the server's messages point into it."""


# Not msgspec's encoder, which would turn NaN into null without a word.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=msgspec.to_builtins
).encode


def to_json(value: Json) -> str:
    """The text of a `_json` field. None is absent."""
    if value is None:
        return ""
    return value if isinstance(value, JsonText) else _encode(value)


def from_json(text: str) -> Json:
    return msgspec.json.decode(text.removeprefix("\ufeff"))


def to_enum(prefix: str, name: str | None) -> Any:
    return f"{prefix}_{name or 'unspecified'}".upper()


def to_time(time: datetime | None) -> Any:
    """Protobuf would take a time with no zone for UTC, where Python takes it for local."""
    return time and time.astimezone(UTC)


def new_request_id() -> str:
    return uuid.uuid4().hex


def read(model: type[M], message: Message) -> M:
    values = {}
    for field, value in message.ListFields():
        name, convert = _reader(field)
        values[name] = convert(value) if convert else value
    return model(**values)


async def read_pages(model: type[M], pages: AsyncIterator[Message], field: str) -> AsyncIterator[M]:
    """The items that each page has in this field."""
    async for page in pages:
        for message in getattr(page, field):
            yield read(model, message)


@cache
def _reader(field: Any) -> tuple[str, Callable[[Any], Any] | None]:
    if field.name.endswith("_json"):
        return field.name.removesuffix("_json"), from_json
    if field.message_type and field.message_type.GetOptions().map_entry:
        value = _converter(field.message_type.fields_by_name["value"])
        return field.name, (lambda items: {key: value(items[key]) for key in items}) if value else dict
    item = _converter(field)
    if field.is_repeated:
        return field.name, (lambda items: list(map(item, items))) if item else list
    return field.name, item


def _converter(field: Any) -> Callable[[Any], Any] | None:
    if field.enum_type:
        prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
        names = {value.number: value.name.removeprefix(prefix).lower() for value in field.enum_type.values}
        return lambda number: names.get(number, "unspecified")
    if not field.message_type:
        return None
    if field.message_type.name == "Timestamp":
        return lambda time: time.ToDatetime(UTC)
    return partial(read, getattr(models, field.message_type.name))
