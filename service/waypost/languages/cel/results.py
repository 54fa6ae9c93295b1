"""From the value of an expression to JSON that is safe to encode and store."""

import math

from waypost.languages.cel.kinds import Maybe, UInt, as_int, from_key, type_name
from waypost.languages.cel.operators import TOO_BIG, TOO_DEEP
from waypost.languages.cel.run import CelError, LimitError, Run, Value
from waypost.languages.cel.times import Duration, Timestamp
from waypost.languages.values import MAX_NESTING, MAX_VALUE_BYTES, Json, encode


class Exporter:
    """Walks what a run built, and stops as soon as its text would be too long, however much of it is shared.

    What came from the bindings is measured but neither walked nor copied.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._room = MAX_VALUE_BYTES

    def export(self, value: Value, depth: int = 0) -> Json:
        self._run.spend(5)
        while type(value) is Maybe:
            self._run.spend(1)
            value = value.value
        kind = type(value)
        if kind is list or kind is dict:
            if id(value) in self._run.built:
                if depth >= MAX_NESTING:
                    raise LimitError(TOO_DEEP)
                return self._list(value, depth + 1) if kind is list else self._map(value, depth + 1)
        elif kind is UInt:
            value = as_int(int(value))
        elif kind is Timestamp or kind is Duration:
            self._run.spend(80)
            value = str(value)
        elif kind is bytes:
            raise CelError("bytes cannot be stored; convert them with string()")
        elif kind is float and not math.isfinite(value):
            raise CelError(f"{value} is not a finite number and cannot be stored")
        self._take(len(encode(value)))
        return value

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise LimitError(TOO_BIG)

    def _list(self, value: list[Value], depth: int) -> Json:
        self._take(1 if value else 2)
        items: list[Json] = []
        pending = [value]
        while pending:
            self._run.spend(8)
            piece = pending.pop()
            record = self._run.built.get(id(piece))
            if record is None:
                self._take(len(encode(piece)) - 1)
                items += piece
            elif len(record) > 1:
                pending += record[2], record[1]
            else:
                self._take(len(piece))
                items += [self.export(item, depth) for item in piece]
        return items

    def _map(self, value: dict[Value, Value], depth: int) -> Json:
        self._run.spend(8 + 3 * len(value))
        self._take(1 if value else 2)
        for key in value:
            if type(key) is not str:
                raise CelError(f"a map with a key of type {type_name(from_key(key))} cannot be stored")
            self._take(len(encode(key)) + 2)
        return {key: self.export(item, depth) for key, item in value.items()}
