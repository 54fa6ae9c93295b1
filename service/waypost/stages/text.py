"""Text made from values, in Python's notation and within the limit on a value's size."""

import re
from collections.abc import Callable, Iterator
from string import Formatter

from waypost.languages.faults import Fault, shorten, suggest
from waypost.languages.values import MAX_VALUE_BYTES, MIB, Json
from waypost.stages.contract import breach

_CONVERSIONS: dict[str, Callable[[Json], str]] = {"s": str, "r": repr, "a": ascii}
_NUMBER = re.compile(r"\d+")
_parse_template = Formatter().parse


def concatenate(parts: list[Json], separator: str) -> str:
    room = _Room("parts")
    room.take(_size(separator) * max(len(parts) - 1, 0))
    return separator.join([room.admit(str(part)) for part in parts])


def fill(template: str, values: dict[str, Json]) -> str:
    room = _Room("template")
    try:
        return "".join(map(room.admit, _pieces(template, values, room, nested=False)))
    except (ValueError, TypeError, OverflowError) as error:
        raise breach(f"argument 'template' is malformed: {shorten(str(error), 200)}") from None


class _Room:
    """The bytes that a text may still take. Pieces are counted before they are joined."""

    def __init__(self, argument: str) -> None:
        self._argument = argument
        self.left = MAX_VALUE_BYTES

    def take(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise self.overflow()

    def admit(self, piece: str) -> str:
        self.take(_size(piece))
        return piece

    def overflow(self) -> Fault:
        return breach(f"argument '{self._argument}' would make text past the limit of {MAX_VALUE_BYTES // MIB} MiB")


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _pieces(template: str, values: dict[str, Json], room: _Room, nested: bool) -> Iterator[str]:
    for literal, name, spec, conversion in _parse_template(template):
        yield literal
        if name is None:
            continue
        if not name or name.isdigit() or "." in name or "[" in name:
            raise breach(f"the placeholder {{{shorten(name)}}} in 'template' must be the plain name of an argument")
        if name not in values:
            raise breach(f"the placeholder {{{shorten(name)}}} in 'template' names no argument{suggest(name, values)}")
        if spec and "{" in spec:
            if nested:
                raise ValueError("placeholders are nested too deeply")
            spec = "".join(map(room.admit, _pieces(spec, values, room, nested=True)))
        yield _format(values[name], conversion, spec or "", room)


def _format(value: Json, conversion: str | None, spec: str, room: _Room) -> str:
    if conversion is not None:
        if conversion not in _CONVERSIONS:
            raise ValueError(f"unknown conversion !{conversion}")
        value = _CONVERSIONS[conversion](value)
    asked = max(map(int, _NUMBER.findall(spec)), default=0) if spec else 0
    if asked > room.left:
        raise room.overflow()
    piece = format(value, spec)
    # Text that was made and then cut off counts too, or `{big!r:.1}` could be repeated without end.
    made = len(value) if conversion is not None else asked if type(value) is float else 0
    room.take(max(made - len(piece), 0))
    return piece
