"""How a template turns a value into text. The forms are JavaScript's, and are not JSON."""

from decimal import Decimal

from waypost.languages.paths import MISSING
from waypost.languages.values import Json

UNDEFINED = "[[UNDEFINED_VARIABLE]]"
_MAX_DEPTH = 10
_EXACT_INTEGERS = 1 << 53


class TooLong(Exception):
    """The text would not fit the room that was given for it."""


def print_number(number: int | float) -> str:
    """An integer keeps all its digits. A double takes the shortest form that reads back the same."""
    if isinstance(number, int) or (number.is_integer() and abs(number) < _EXACT_INTEGERS):
        return str(int(number))
    text = repr(number)
    if "e" not in text:
        return text.removesuffix(".0")
    if 1e-6 <= abs(number) < 1e21:
        return format(Decimal(text), "f")
    return text.replace("e-0", "e-")


def print_value(value: Json, room: int, depth: int = 0) -> str:
    """The text of a value tag. Raises TooLong as soon as an array or object passes `room` characters."""
    if value is None or value is MISSING:
        return UNDEFINED
    if depth > _MAX_DEPTH:
        return "[Circular]"
    kind = type(value)
    if kind is str:
        return str(value)
    if kind is bool:
        return "true" if value else "false"
    if kind is not list and kind is not dict:
        return print_number(value)
    pieces = []
    for item in value if kind is list else _ordered_keys(value):
        if kind is list:
            piece = print_value(item, room, depth + 1)
        else:
            field = value[item]
            piece = print_value(field, room, depth + 1)
            piece = f'"{item}":"{piece}"' if type(field) is str else f'"{item}":{piece}'
        room -= len(piece) + 1
        if room < 0:
            raise TooLong
        pieces.append(piece)
    return f"[{','.join(pieces)}]" if kind is list else f"{{{','.join(pieces)}}}"


def _ordered_keys(value: dict[str, Json]) -> list[str]:
    """Keys that are plain integers come first, ascending."""
    numeric = [key for key in value if key.isdigit() and key.isascii() and (key[0] != "0" or key == "0")]
    if not numeric:
        return list(value)
    numeric.sort(key=lambda key: (len(key), key))
    return list(dict.fromkeys([*numeric, *value]))


def is_truthy(value: Json, lenient: bool) -> bool:
    """Whether `{{#if}}` renders its body. In Moira's graphs two texts count as false."""
    return value is not MISSING and bool(value) and not (lenient and value in ("no", "false"))


def spells(value: Json, text: str) -> tuple[bool, int]:
    """Whether a value reads as `text` to `#eq`, and how many values were looked at to tell."""
    position = visited = 0
    pending = [value]
    while pending:
        item = pending.pop()
        visited += 1
        if type(item) is list:
            if len(item) > len(text) - position + 1:
                return False, visited
            joined = [","] * (2 * len(item) - 1)
            joined[::2] = reversed(item)
            pending += joined
            visited += len(item)
        elif item is not None and item is not MISSING:
            piece = "[object Object]" if type(item) is dict else print_value(item, 0)
            if not text.startswith(piece, position):
                return False, visited
            position += len(piece)
    return position == len(text), visited
