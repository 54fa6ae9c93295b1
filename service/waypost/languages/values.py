"""JSON values as Waypost holds them: ordered keys, 64-bit integers apart from doubles, and never changed in place."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec

from waypost.languages.faults import SourceError, shorten

Json: TypeAlias = Any
"""None, bool, int, float, str, or a list or str-keyed dict of these."""

KIB = 1 << 10
MIB = 1 << 20
MAX_NESTING = 100
MAX_VALUE_BYTES = 10 * MIB
MIN_INT, MAX_INT = -(1 << 63), (1 << 63) - 1

encode = msgspec.json.Encoder().encode

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def to_text(value: Json) -> str:
    return encode(value).decode()


def parse(text: str) -> Json:
    """Read JSON that a user wrote. The SourceError says what is wrong and where."""
    try:
        value = _decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise SourceError(f"broken JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise SourceError(_TOO_DEEP) from None
    except _Unstorable:
        raise SourceError(next(_flaws(_decode_loosely(text), "$"))) from None
    if is_too_deep(value, text.count("[") + text.count("{")):
        raise SourceError(_TOO_DEEP)
    if _SURROGATE_ESCAPE.search(text):
        for flaw in _flaws(value, "$"):
            raise SourceError(flaw)
    return value


def is_too_deep(value: Json, brackets: int) -> bool:
    """Whether a value nests past the limit. `brackets` counts those in its text, which spares most values the walk."""
    if brackets <= MAX_NESTING or not isinstance(value, list | dict):
        return False
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            item
            for outer in level
            for item in (outer.values() if type(outer) is dict else outer)
            if type(item) is list or type(item) is dict
        ]
        if not level:
            return False
    return True


def equal(left: Json, right: Json) -> bool:
    """JSON equality: 1 equals 1.0, and a boolean is never a number."""
    if left != right:
        return False
    if isinstance(left, list):
        return all(map(equal, left, right))
    if isinstance(left, dict):
        return all(equal(item, right[key]) for key, item in left.items())
    return isinstance(left, bool) == isinstance(right, bool)


_TOO_DEEP = f"JSON is nested more than {MAX_NESTING} levels deep"


class _Unstorable(Exception):
    """The text holds something that would not survive storage. A second, slower reading finds where."""


class _Pairs(list[tuple[str, Json]]):
    """An object as it was written, with repeated keys."""


def _object(pairs: list[tuple[str, Json]]) -> Json:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise _Unstorable
    return value


def _double(digits: str) -> float:
    if not math.isfinite(number := float(digits)):
        raise _Unstorable
    return number


def _integer(digits: str) -> int | float:
    if len(digits) < 19 or (len(digits) <= 20 and MIN_INT <= int(digits) <= MAX_INT):
        return int(digits)
    return _double(digits)


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_double, parse_constant=_double
).decode


def _decode_loosely(text: str) -> Json:
    try:
        return json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_Pairs, parse_int=float)
    except json.JSONDecodeError as error:
        raise SourceError(f"broken JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise SourceError(_TOO_DEEP) from None


def _flaws(value: Json, path: str, depth: int = 0) -> Iterator[str]:
    if depth > MAX_NESTING:
        yield _TOO_DEEP
    elif isinstance(value, _Pairs | dict):
        seen = set()
        for key, item in value.items() if isinstance(value, dict) else value:
            if _SURROGATE.search(key):
                yield f"a key of {path} holds a lone surrogate, which is not text"
            if key in seen:
                yield f"duplicate key {shorten(key)!r} in {path}"
            seen.add(key)
            yield from _flaws(item, f"{path}.{shorten(key, 40)}", depth + 1)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flaws(item, f"{path}[{index}]", depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{path} is not a finite number"
    elif isinstance(value, str) and _SURROGATE.search(value):
        yield f"{path} holds a lone surrogate, which is not text"
