"""What taking an edge says about the variables, so that a path which no run can take is never reported.

A condition becomes *alternatives*: it holds if all the facts of any one of them do.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from math import prod
from typing import NamedTuple, TypeAlias

from waypost.definition.uses import (
    BlockTest,
    Guard,
    Tree,
    VariablePath,
    cel_path,
    cel_paths,
    context_paths,
    parse_cel,
    path_of,
)
from waypost.languages.cel.syntax import literal
from waypost.languages.faults import SourceError
from waypost.languages.paths import MISSING, Step
from waypost.languages.printing import is_truthy, spells
from waypost.languages.values import Json, equal, to_text

OPAQUE = "opaque"
"""A test that is known only by its text, which is the operand. It has a fact for each path that it reads."""
_MAX_ALTERNATIVES, _MAX_FACTS = 16, 32
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_SYMBOLS = {"eq": "==", "neq": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_KEYWORDS = {"true": True, "false": False, "null": None}


class Fact(NamedTuple):
    path: VariablePath
    test: str
    operand: Json
    holds: bool

    def allows(self, value: Json) -> bool:
        if self.test in _ORDERINGS:
            return (is_number(value) and _ORDERINGS[self.test](value, self.operand)) == self.holds
        if self.test == "==":
            return (value is not MISSING and equal(value, self.operand)) == self.holds
        if self.test == "spells":
            return spells(value, self.operand)[0] == self.holds
        tests = {"has": True, "exists": value is not None, "truthy": bool(value), "#if": is_truthy(value, True)}
        return self.test == OPAQUE or (value is not MISSING and tests[self.test]) == self.holds

    @property
    def is_guard(self) -> bool:
        """Whether it may be there to make sure that its path has a value."""
        return self.test == OPAQUE or not self.allows(MISSING) or (self.test == "==" and not self.allows(None))


Alternatives: TypeAlias = Sequence[tuple[Fact, ...]]
ALWAYS: Alternatives = ((),)
_Operand: TypeAlias = VariablePath | Json


def is_number(value: Json) -> bool:
    return type(value) is int or type(value) is float


def can_hold(facts: Collection[Fact], values: Iterable[Json] | None) -> bool:
    """Whether one of the values fits these facts about one path. None stands for any value."""
    return any(all(fact.allows(it) for fact in facts) for it in (_samples(facts) if values is None else values))


def _samples(facts: Collection[Fact]) -> Iterator[Json]:
    yield from (True, False, None)
    for fact in facts:
        yield from (fact.operand + it for it in (0, 0.5, -0.5)) if is_number(fact.operand) else [fact.operand]
    yield from ([], [None])


class Conditions:
    """Reads conditions. `constants` are the variables that keep their defaults."""

    def __init__(self, constants: Mapping[str, Json], lenient: bool) -> None:
        self._constants = constants
        self._if_test = "#if" if lenient else "truthy"
        self._guards: dict[tuple[int, bool], Alternatives] = {}

    def guarding(self, guards: Iterable[Guard], name: Step) -> Alternatives:
        """Under which a variable is read. In CEL, another comparison of it is no guard, since that fails as well."""
        members: list[Alternatives] = []
        for test, holds in guards:
            if isinstance(test, BlockTest):
                members.append([(Fact(test.path, self._if_test if test.text is None else "spells", test.text, holds),)])
            else:
                if (key := (id(test), holds)) not in self._guards:  # Its uses keep the tree alive.
                    self._guards[key] = self._cel(test, holds)
                members.append([_not_about(name, facts) for facts in self._guards[key]])
        return _joined(members, True, lambda: ())

    def cel(self, source: str, holds: bool) -> Alternatives:
        return self._cel(parse_cel(source), holds)

    def _cel(self, tree: Tree, holds: bool) -> Alternatives:
        def opaque() -> Alternatives:
            return _opaque(cel_paths(tree), str(hash(tree)), holds)

        match tree.data, tree.children:
            case "invert", [operand]:
                return self._cel(operand, not holds)
            case "both" | "either", operands:
                return _joined([self._cel(it, holds) for it in operands], (tree.data == "both") == holds, opaque)
            case "call", ["has", operand] if path := cel_path(operand):
                return [(Fact(path, "has", None, holds),)]
            case "relation", [left, "in", right] if type(name := _cel_operand(left)) is str and cel_path(right) == ():
                return [(Fact((name,), "has", None, holds),)]
            case "relation", [left, "in", right] if right.data == "list":
                members = [self._compared(_cel_operand(left), "==", _cel_operand(it), holds) for it in right.children]
                return _joined(list(filter(None, members)), not holds, opaque) if all(members) else opaque()
            case "relation", [left, symbol, right]:
                return self._compared(_cel_operand(left), str(symbol), _cel_operand(right), holds) or opaque()
        if type(whole := _cel_operand(tree)) is bool:
            return ALWAYS if whole == holds else ()
        return [(Fact(whole, "truthy", None, holds),)] if whole and type(whole) is tuple else opaque()

    def structured(self, spec: Json, holds: bool, resolve: Callable[[VariablePath], VariablePath]) -> Alternatives:
        """For a condition that compiles. `resolve` gives the variable that a path means in this node."""

        def operand(key: str) -> _Operand:
            if isinstance(written := spec[key], dict) and "contextPath" in written:
                return resolve(path_of(written["contextPath"]))
            return written

        def opaque() -> Alternatives:
            return _opaque(map(resolve, context_paths(spec)), to_text(spec), holds)

        if (name := spec["operator"]) == "not":
            return self.structured(spec["condition"], not holds, resolve)
        if name in ("and", "or"):
            members = [self.structured(it, holds, resolve) for it in spec["conditions"]]
            return _joined(members, (name == "and") == holds, opaque)
        if name == "exists":
            return [(Fact(path, name, None, holds),)] if type(path := operand("value")) is tuple else ALWAYS
        return self._compared(operand("left"), _SYMBOLS.get(name, ""), operand("right"), holds) or opaque()

    def _compared(self, left: _Operand, symbol: str, right: _Operand, holds: bool) -> Alternatives | None:
        """None unless it compares a variable with a scalar."""
        if symbol not in _MIRRORED:
            return None
        if type(self._known(left)) is not tuple and type(right) is tuple:
            left, symbol, right = right, _MIRRORED[symbol], left
        if type(left) is not tuple or not left or (right := self._known(right)) is MISSING:
            return None
        if symbol in _ORDERINGS:
            return [(Fact(left, symbol, right, holds),)] if is_number(right) else None
        return None if type(right) in (tuple, list, dict) else [(Fact(left, "==", right, holds == (symbol == "==")),)]

    def _known(self, operand: _Operand) -> _Operand:
        is_name = type(operand) is tuple and len(operand) == 1
        return self._constants.get(str(operand[0]), operand) if is_name else operand


def _cel_operand(tree: Tree) -> _Operand:
    """A path, a literal, or else MISSING."""
    if tree.data == "literal":
        with suppress(SourceError):
            return literal(tree.children[0])
    if tree.data == "name" and tree.children[0] in _KEYWORDS:
        return _KEYWORDS[tree.children[0]]
    return cel_path(tree) or MISSING


def _not_about(name: Step, facts: Iterable[Fact]) -> tuple[Fact, ...]:
    return tuple(fact for fact in facts if fact.path[0] != name)


def _opaque(paths: Iterable[VariablePath], text: str, holds: bool) -> Alternatives:
    return [tuple(Fact(path, OPAQUE, text, holds) for path in dict.fromkeys(paths) if path)]


def _joined(members: list[Alternatives], needs_all: bool, opaque: Callable[[], Alternatives]) -> Alternatives:
    counts = list(map(len, members))
    longest = [max(map(len, it), default=0) for it in members]
    if sum(longest) > _MAX_FACTS or (prod(counts) if needs_all else sum(counts)) > _MAX_ALTERNATIVES:
        return opaque()
    return [tuple(chain(*it)) for it in product(*members)] if needs_all else list(chain(*members))
