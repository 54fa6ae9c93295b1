"""The state of one evaluation: its bindings, the work it has left, and the values it has built."""

from collections.abc import Callable
from typing import Any, TypeAlias

Value: TypeAlias = Any
"""A JSON value, bytes, or one of the classes in `kinds` and `times`."""

MAX_WORK = 1_000_000
"""A unit is about one call of a closure, so that the whole is about a tenth of a second."""

BYTES_PER_UNIT = 64
"""How much text may be copied or compared for one unit."""


class CelError(Exception):
    """An error in CEL's sense: `||`, `&&`, `all` and `exists` absorb it if another operand decides the result."""


class LimitError(Exception):
    """A limit was reached. Nothing in an expression absorbs this."""


class Run:
    __slots__ = ("bindings", "built", "locals", "patterns", "work")

    def __init__(self, bindings: dict[str, Value]) -> None:
        self.bindings = bindings
        self.work = MAX_WORK
        # Macro variables, by how deeply their macro is nested.
        self.locals: dict[int, Value] = {}
        # By id: the value (held so that the id stays its own), then the two halves if it is a sum of lists.
        # A container that is not here came from the bindings, and so is known to be JSON of a storable size.
        self.built: dict[int, tuple[Value, ...]] = {}
        self.patterns: dict[str, Any] = {}

    def spend(self, units: int) -> None:
        self.work -= units
        if self.work < 0:
            raise LimitError(f"the limit of {MAX_WORK:,} units of work is spent")


Code: TypeAlias = Callable[[Run], Value]
