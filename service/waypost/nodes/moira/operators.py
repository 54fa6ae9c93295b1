"""Structured conditions: a tree of operators over paths and JSON literals."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

from waypost.languages.faults import Fault, SourceError, shorten, suggest
from waypost.languages.paths import MISSING, Path, compile_path, descend
from waypost.languages.values import MAX_NESTING, MIB, Json, encode, equal, to_text

MAX_OPERATORS = 1000
MAX_COMPARED_BYTES = 32 * MIB

_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPERATORS = ("eq", "neq", *_ORDERINGS, "contains", "exists", "and", "or", "not")
_DECIMAL = re.compile(r"[+-]?(?:Infinity|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_PREFIXED = re.compile(r"0(?:[xX][0-9a-fA-F]++|[oO][0-7]++|[bB][01]++)")
_BLANKS = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))


class _Evaluation(Struct):
    """One test of one condition."""

    variables: dict[str, Json]
    system: Mapping[str, Json]
    warn: Callable[[str], None]
    allowance: int = MAX_COMPARED_BYTES

    def read(self, operand: Path | Json) -> Json:
        if type(operand) is not Path:
            return operand
        head = operand.head
        value = self.system[head] if head in self.system else self.variables.get(head, MISSING)
        for step in operand.steps:
            if type(value) is str and step == "length":
                value = len(value) if value.isascii() else len(self.charged(value).encode("utf-16-le")) // 2
            else:
                value = descend(value, step)
        return value

    def charged(self, value: Json) -> Json:
        """Count a value that is about to be read through."""
        self.allowance -= len(value) if type(value) is str else len(encode(value))
        if self.allowance < 0:
            raise Fault("ConditionError", f"the condition compares more than {MAX_COMPARED_BYTES // MIB} MiB of values")
        return value

    def equal(self, left: Json, right: Json) -> bool:
        if type(left) is type(right) and type(left) in (str, list, dict) and len(left) == len(right):
            self.charged(left)
        return equal(left, right)

    def contains(self, left: Json, right: Json) -> bool:
        if type(left) is list:
            return right in self.charged(left) and any(equal(item, right) for item in left)
        return type(left) is str and type(right) is str and right in self.charged(left)

    def number(self, operand: Path | Json, name: str) -> float:
        value = self.read(operand)
        if type(value) is int or type(value) is float:
            return value
        number = self._convert(value)
        if math.isnan(number):
            subject = repr(shorten(operand.text)) if type(operand) is Path else shorten(to_text(operand))
            self.warn(f"'{name}' is false because {subject} is {'missing' if value is MISSING else 'not a number'}")
        return number

    def _convert(self, value: Json) -> float:
        """JavaScript's `Number(value)`."""
        if type(value) is bool:
            return float(value)
        while type(value) is list and len(value) == 1:
            value = value[0]
        if value is None or value == []:
            return 0.0
        if type(value) is str:
            return _read_number(self.charged(value).strip(_BLANKS))
        return float(value) if type(value) in (int, float) else math.nan


def _read_number(text: str) -> float:
    if not text:
        return 0.0
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _PREFIXED.fullmatch(text):
        whole = int(text, 0)
        return float(whole) if whole.bit_length() < 1024 else math.inf
    return math.nan


_Test: TypeAlias = Callable[[_Evaluation], bool]


class Condition(Struct):
    """`names` are the variables that it reads, and `compared` those that it does more with than test by `exists`."""

    test: _Test
    names: frozenset[str]
    compared: frozenset[str]
    warnings: list[str]


def first_that_holds(
    conditions: Iterable[Condition], variables: dict[str, Json], system: Mapping[str, Json], warn: Callable[[str], None]
) -> int | None:
    """The tests share one limit on work. `warn` gets each ordering that was false because a side was not a number."""
    evaluation = _Evaluation(variables, system, warn)
    for number, condition in enumerate(conditions):
        if condition.test(evaluation):
            return number
    return None


def compile_condition(spec: Json) -> Condition:
    compiler = _Compiler()
    test = compiler.test(spec, 1)
    return Condition(
        test, frozenset(compiler.compared | compiler.probed), frozenset(compiler.compared), compiler.warnings
    )


class _Compiler:
    def __init__(self) -> None:
        self.compared: set[str] = set()
        self.probed: set[str] = set()
        self.warnings: list[str] = []
        self._operators = 0

    def test(self, spec: Json, depth: int) -> _Test:
        self._operators += 1
        if self._operators > MAX_OPERATORS or depth > MAX_NESTING:
            raise SourceError(f"a condition is limited to {MAX_OPERATORS} operators and {MAX_NESTING} levels")
        if not isinstance(spec, dict) or not isinstance(name := spec.get("operator"), str):
            raise SourceError(f"a condition is an object whose 'operator' is one of {', '.join(_OPERATORS)}")
        if name not in _OPERATORS:
            hint = suggest(name.lower(), _OPERATORS) or f"; use one of {', '.join(_OPERATORS)}"
            raise SourceError(f"unknown operator {shorten(name)!r}{hint}")
        if name == "not":
            inner = self.test(_field(spec, "condition"), depth + 1)
            return lambda run: not inner(run)
        if name in ("and", "or"):
            members = _field(spec, "conditions")
            if not isinstance(members, list) or not members:
                raise SourceError(f"'{name}' needs 'conditions' to be a list that is not empty")
            tests = [self.test(member, depth + 1) for member in members]
            combine = all if name == "and" else any
            return lambda run: combine(test(run) for test in tests)
        if name == "exists":
            subject = self._operand(spec, "value", self.probed)
            return lambda run: (value := run.read(subject)) is not MISSING and value is not None
        return _comparison(
            name, self._operand(spec, "left", self.compared), self._operand(spec, "right", self.compared)
        )

    def _operand(self, spec: dict[str, Json], key: str, names: set[str]) -> Path | Json:
        operand = _field(spec, key)
        if not isinstance(operand, dict) or "contextPath" not in operand:
            return operand
        if not isinstance(text := operand["contextPath"], str):
            raise SourceError(f"the 'contextPath' of '{key}' must be a string")
        # Moira checks only the first name of a path, and reads a path that it cannot follow as missing.
        names.add(compile_path(text.partition(".")[0].partition("[")[0]).head)
        try:
            return compile_path(text)
        except SourceError as problem:
            self.warnings.append(f"{problem}; it always reads as missing")
            return MISSING


def _comparison(name: str, left: Path | Json, right: Path | Json) -> _Test:
    if name == "contains":
        return lambda run: run.contains(run.read(left), run.read(right))
    if name in _ORDERINGS:
        ordered = _ORDERINGS[name]
        return lambda run: bool(ordered(run.number(left, name), run.number(right, name)))
    wanted = name == "eq"
    return lambda run: run.equal(run.read(left), run.read(right)) == wanted


def _field(spec: dict[str, Json], key: str) -> Json:
    if key not in spec:
        raise SourceError(f"'{spec['operator']}' needs '{key}'")
    return spec[key]
