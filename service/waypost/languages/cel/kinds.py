"""The kinds of value that CEL has beyond JSON, their names, and how values serve as map keys."""

from dataclasses import dataclass
from enum import Enum

from waypost.languages.cel.run import BYTES_PER_UNIT, CelError, Run, Value
from waypost.languages.cel.times import Duration, Timestamp
from waypost.languages.values import MAX_INT, MIN_INT

MAX_UINT = (1 << 64) - 1


class UInt(int):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Maybe:
    """CEL's optional."""

    present: bool
    value: Value = None

    def __bool__(self) -> bool:
        return self.present


class BoolKey(Enum):
    """A boolean as a map key, where Python would take `true` for 1."""

    FALSE = False
    TRUE = True


NUMBERS = frozenset({int, float, UInt})
TYPE_NAMES: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Timestamp: "google.protobuf.Timestamp",
    Duration: "google.protobuf.Duration",
    Maybe: "optional_type",
}


def type_name(value: Value) -> str:
    return TYPE_NAMES[type(value)]


def mismatch(operation: str, *operands: Value) -> CelError:
    return CelError(f"'{operation}' does not apply to ({', '.join(map(type_name, operands))})")


def as_int(number: int) -> int:
    if MIN_INT <= number <= MAX_INT:
        return number
    raise CelError("integer overflow")


def as_uint(number: int) -> UInt:
    if 0 <= number <= MAX_UINT:
        return UInt(number)
    raise CelError("unsigned integer overflow")


def to_key(run: Run, value: Value) -> Value:
    kind = type(value)
    if kind is str:
        if len(value) > BYTES_PER_UNIT:
            run.spend(len(value) // BYTES_PER_UNIT)
        return value
    if kind is int or kind is UInt:
        return value
    if kind is bool:
        return BoolKey.TRUE if value else BoolKey.FALSE
    raise CelError(f"a map key cannot be of type {type_name(value)}")


def from_key(key: Value) -> Value:
    return key.value if type(key) is BoolKey else key
