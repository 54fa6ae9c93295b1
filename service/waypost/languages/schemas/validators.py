"""The one door to jsonschema-rs: offline, with patterns that match in linear time, and a cache of what it compiled."""

import threading
from collections.abc import Callable
from typing import TypeAlias

import cachetools
import jsonschema_rs
import msgspec

from waypost.languages.faults import SourceError, shorten
from waypost.languages.values import KIB, MIB, Json, encode

Accepts: TypeAlias = Callable[[Json], bool]

_PATTERN_OPTIONS = jsonschema_rs.RegexOptions(size_limit=2 * MIB, dfa_size_limit=MIB)
# Sizes are rough: what matters is that large schemas, and those with patterns, push more out.
_CACHE_BYTES = 16 * MIB
_PATTERN_BYTES = 256 * KIB


def document(schema: Json, definitions: dict[str, Json]) -> bytes:
    """The text of a translated schema that stands alone."""
    return encode({"allOf": [schema], "definitions": definitions} if definitions else schema)


@cachetools.cached(
    cachetools.LRUCache[bytes, tuple[Accepts, int]](_CACHE_BYTES, getsizeof=lambda entry: entry[1]),
    key=lambda text: text,
    lock=threading.Lock(),
)
def _compile(text: bytes) -> tuple[Accepts, int]:
    schema = msgspec.json.decode(text)
    compiled = jsonschema_rs.Draft7Validator(schema, offline=True, pattern_options=_PATTERN_OPTIONS)
    return compiled.is_valid, KIB + len(text) + _PATTERN_BYTES * text.count(b'"pattern')


def validator(text: bytes) -> Accepts:
    try:
        return _compile(text)[0]
    except jsonschema_rs.ValidationError as error:
        keyword = next((step for step in reversed(error.instance_path) if isinstance(step, str)), "schema")
        raise SourceError(f"invalid {shorten(keyword)!r}: {shorten(error.message, 200)}") from None
    except ValueError as error:
        raise SourceError(f"not a valid schema: {shorten(str(error), 200)}") from None


def matcher(pattern: str) -> Accepts:
    """Whether a string holds a match."""
    return validator(encode({"pattern": pattern}))
