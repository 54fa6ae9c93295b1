"""Paths into JSON values: the steps that every small language shares, and the paths of mappings."""

import enum
import re
from collections.abc import Iterable
from typing import Final, TypeAlias

from waypost.languages.faults import Fault, SourceError, shorten
from waypost.languages.values import MAX_NESTING, Json


class _Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = _Missing.MISSING
"""No value at all, which is not the same as null."""

Step: TypeAlias = str | int
"""An object's key, or an array's index."""

_SEGMENT = re.compile(r"([^.\[\]]++)((?:\[[0-9]++\])*+)")
_INDEX_DIGITS = 18


def as_index(value: Json) -> int | None:
    """The array index that a value names: a whole number from 0 up, or a string of digits."""
    if type(value) is str:
        return int(value) if len(value) <= _INDEX_DIGITS and value.isascii() and value.isdigit() else None
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value) if value >= 0 else None
    return None


def index_step(digits: str) -> int:
    """The step for `[digits]`. A number too long to be an index is out of every array's range."""
    return int(digits) if len(digits) <= _INDEX_DIGITS else 10**_INDEX_DIGITS


def descend(value: Json, step: Step) -> Json:
    """One step into a value, or MISSING. An array answers to an index, to a key of digits and to `length`."""
    if type(value) is dict:
        return value.get(step, MISSING)
    if type(value) is not list:
        return MISSING
    if step == "length":
        return len(value)
    index = as_index(step)
    return value[index] if index is not None and index < len(value) else MISSING


def follow(value: Json, steps: Iterable[Step]) -> Json:
    for step in steps:
        value = descend(value, step)
    return value


class Path:
    """A variable's name and the literal steps into its value."""

    __slots__ = ("head", "steps", "text")

    def __init__(self, text: str, head: str, steps: tuple[Step, ...]) -> None:
        self.text = text
        self.head = head
        self.steps = steps

    def read(self, variables: dict[str, Json]) -> Json:
        return follow(variables.get(self.head, MISSING), self.steps)

    def read_strictly(self, variables: dict[str, Json]) -> Json:
        """As `read`, but it is a fault to index a value that exists and is not an array."""
        value = variables.get(self.head, MISSING)
        for step in self.steps:
            if type(step) is int and value is not MISSING and value is not None and type(value) is not list:
                raise self._fault("read", f"[{step}] is applied to a value that is not an array")
            value = descend(value, step)
        return value

    def written(self, variables: dict[str, Json], value: Json) -> Json:
        """The new value of `head`, with `value` at the path. Only the containers on the path are copied."""
        holders = []
        holder = variables.get(self.head, MISSING)
        for step in self.steps:
            holders.append(holder)
            holder = descend(holder, step)
        for step in reversed(self.steps):
            value = self._with(holders.pop(), step, value)
        return value

    def _with(self, holder: Json, step: Step, value: Json) -> Json:
        if holder is MISSING or holder is None:
            holder = [] if type(step) is int else {}
        if type(holder) is dict and type(step) is str:
            return {**holder, step: value}
        index = as_index(step)
        if type(holder) is list and index is not None:
            if index > len(holder):
                raise self._fault("write", f"[{index}] would leave a gap in an array of {len(holder)} items")
            return [*holder[:index], value, *holder[index + 1 :]]
        if type(step) is int:
            raise self._fault("write", f"[{step}] is applied to a value that is not an array")
        raise self._fault("write", f"{shorten(str(step))!r} is a field of a value that is not an object")

    def _fault(self, verb: str, reason: str) -> Fault:
        return Fault("MappingError", f"cannot {verb} {shorten(self.text)!r}: {reason}")


def compile_path(text: str) -> Path:
    if text.count(".") + text.count("[") > MAX_NESTING:
        raise SourceError(f"the path {shorten(text)!r} has more than {MAX_NESTING} steps")
    steps: list[Step] = []
    for segment in text.split("."):
        match = _SEGMENT.fullmatch(segment)
        if not match or "{{" in segment:
            raise SourceError(
                f"{shorten(text)!r} is not a path: write names joined by dots, with indexes such as [0], and no braces"
            )
        steps.append(match[1])
        if match[2]:
            steps.extend(map(index_step, match[2][1:-1].split("][")))
    return Path(text, str(steps[0]), tuple(steps[1:]))
