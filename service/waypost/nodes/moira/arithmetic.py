"""The statements of `expression` nodes: assignments and the four operations on doubles."""

import math
import operator
import re
from collections.abc import Callable
from itertools import islice
from typing import TypeAlias

from waypost.languages.faults import Fault, SourceError, shorten
from waypost.languages.paths import MISSING, descend, index_step
from waypost.languages.values import MAX_INT, MAX_NESTING, MIN_INT, Json

MAX_TOKENS = 2000
MAX_DEPTH = 50

_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
_TOKEN = re.compile(
    rf"""(?P<number>[0-9]++(?:\.[0-9]*+)?)
      | (?P<string>'[^']*+'|"[^"]*+")
      | (?P<constant>(?:true|false)(?![A-Za-z0-9_])|\[\]|\{{\}})
      | (?P<path>{_NAME}(?:\.{_NAME}|\[(?:[0-9]++|{_NAME})\])*+)
      | (?P<mark>\S)""",
    re.VERBOSE,
)
_STEP = re.compile(r"(\[?)(\w+)")
_CONSTANTS: dict[str, Json] = {"true": True, "false": False, "[]": [], "{}": {}}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_FORBIDDEN = frozenset({"__proto__", "prototype", "constructor"})
_KINDS = {str: "a string", bool: "a boolean", list: "an array", dict: "an object"}
_HINTS = {"-": "; there is no unary minus, so write 0 - 1", "'": "; it is never closed", '"': "; it is never closed"}

_Variables: TypeAlias = dict[str, Json]
_Term: TypeAlias = Callable[[_Variables, _Variables], Json]


class _Failure(Exception):
    """The reason why a statement failed, before the statement's text is added."""


class Statement:
    """`names` are the variables that it reads. `literals` pairs each target with a string assigned to it as written."""

    __slots__ = ("_term", "literals", "names", "source", "targets")

    def __init__(self, source: str) -> None:
        parser = _Parser(source)
        self.source = source
        self._term = parser.whole()
        self.names = frozenset(parser.names)
        self.targets = tuple(dict.fromkeys(parser.targets))
        self.literals = tuple(parser.literals)

    def run(self, variables: _Variables, assigned: _Variables) -> None:
        """Read `assigned` before `variables`, and put the assignments in `assigned`."""
        try:
            self._term(variables, assigned)
        except _Failure as failure:
            raise Fault("ExpressionError", f"{failure} in {shorten(self.source, 200)!r}") from None


def compile_statement(source: str) -> Statement:
    return Statement(source)


class _Parser:
    def __init__(self, source: str) -> None:
        self.names: set[str] = set()
        self.targets: list[str] = []
        self.literals: list[tuple[str, str]] = []
        self._strings: dict[_Term, str] = {}
        self._tokens = list(islice(_TOKEN.finditer(source), MAX_TOKENS + 1))[::-1]
        if len(self._tokens) > MAX_TOKENS:
            raise SourceError(f"a statement is limited to {MAX_TOKENS} tokens")

    def whole(self) -> _Term:
        term = self._statement(0)
        if self._tokens:
            raise self._unexpected("an operator (+, -, *, /) or the end")
        return term

    def _peek(self, ahead: int = 1) -> str:
        return self._tokens[-ahead][0] if len(self._tokens) >= ahead else ""

    def _unexpected(self, wanted: str) -> SourceError:
        if not self._tokens:
            return SourceError(f"the statement ends where {wanted} is expected")
        token = self._tokens[-1]
        found = f"{shorten(token[0])!r} at column {token.start() + 1}"
        return SourceError(f"expected {wanted} but found {found}{_HINTS.get(token[0], '')}")

    def _statement(self, depth: int) -> _Term:
        if depth > MAX_DEPTH:
            raise SourceError(f"a statement is limited to {MAX_DEPTH} levels of parentheses and assignments")
        if self._peek(2) != "=":
            return self._chain(("+", "-"), lambda: self._chain(("*", "/"), lambda: self._atom(depth)))
        token = self._tokens.pop()
        target = token[0]
        if token.lastgroup != "path" or not target.isidentifier():
            raise SourceError(f"cannot assign to {shorten(target)!r}: the target must be a variable's bare name")
        _check_name(target)
        self._tokens.pop()
        self.targets.append(target)
        value = self._statement(depth + 1)

        def assign(variables: _Variables, assigned: _Variables) -> Json:
            assigned[target] = result = value(variables, assigned)
            return result

        if value in self._strings:
            self._strings[assign] = self._strings[value]
            self.literals.append((target, self._strings[value]))
        return assign

    def _chain(self, signs: tuple[str, str], operand: Callable[[], _Term]) -> _Term:
        first = operand()
        rest = []
        while self._peek() in signs:
            rest.append((self._tokens.pop()[0], operand()))
        if not rest:
            return first

        def calculate(variables: _Variables, assigned: _Variables) -> Json:
            result = first(variables, assigned)
            for sign, term in rest:
                result = _apply(sign, result, term(variables, assigned))
            return _whole(result)

        return calculate

    def _atom(self, depth: int) -> _Term:
        if self._peek() == "(":
            self._tokens.pop()
            term = self._statement(depth + 1)
            if self._peek() != ")":
                raise self._unexpected("')'")
            self._tokens.pop()
            return term
        if not self._tokens or self._tokens[-1].lastgroup == "mark":
            raise self._unexpected("a value")
        token = self._tokens.pop()
        text = token[0]
        if token.lastgroup == "path":
            return self._path(text)
        if token.lastgroup == "string":
            self._strings[term := _constant(text[1:-1])] = text[1:-1]
            return term
        if token.lastgroup == "constant":
            return _constant(_CONSTANTS[text])
        if not math.isfinite(number := float(text)):
            raise SourceError(f"the number {shorten(text)} is too large")
        return _constant(_whole(number))

    def _path(self, text: str) -> _Term:
        if text.count(".") + text.count("[") > MAX_NESTING:
            raise SourceError(f"the path {shorten(text)!r} has more than {MAX_NESTING} steps")
        (_, head), *steps = _STEP.findall(text)
        for _, name in [("", head), *steps]:
            _check_name(name)
        self.names.update([head], (name for bracket, name in steps if bracket and not name.isdigit()))

        def read(variables: _Variables, assigned: _Variables) -> Json:
            value = assigned[head] if head in assigned else variables.get(head, MISSING)
            for bracket, name in steps:
                value = descend(value, _index(name, variables, assigned) if bracket else name)
            if value is MISSING or value is None:
                raise _Failure(f"{shorten(text)!r} is {'null' if value is None else 'missing'}")
            if type(value) is list or type(value) is dict:
                raise _Failure(f"{shorten(text)!r} is {_KINDS[type(value)]}, which cannot be read whole")
            return _whole(value) if type(value) is float else value

        return read


def _check_name(name: str) -> None:
    if name in _FORBIDDEN:
        raise SourceError(f"the name '{name}' is not allowed")


def _constant(value: Json) -> _Term:
    return lambda variables, assigned: value


def _index(name: str, variables: _Variables, assigned: _Variables) -> int:
    if name.isdigit():
        return index_step(name)
    value: Json = assigned[name] if name in assigned else variables.get(name)
    if type(value) not in (int, float) or value < 0 or value % 1:
        raise _Failure(f"the index {shorten(name)!r} is not a whole number from 0 up")
    return int(value)


def _apply(sign: str, left: Json, right: Json) -> float:
    if type(left) in _KINDS or type(right) in _KINDS:
        raise _Failure(f"'{sign}' needs two numbers and was given {_KINDS.get(type(left)) or _KINDS[type(right)]}")
    if sign == "/" and right == 0:
        raise _Failure("division by zero")
    result: float = _OPERATIONS[sign](float(left), float(right))
    if not math.isfinite(result):
        raise _Failure("the result is too large for a number")
    return result


def _whole(number: float) -> int | float:
    return int(number) if number.is_integer() and MIN_INT <= number <= MAX_INT else number
