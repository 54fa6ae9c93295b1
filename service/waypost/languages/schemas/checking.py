"""A compiled schema."""

from collections.abc import Mapping
from types import MappingProxyType

from waypost.languages.faults import SourceError, shorten
from waypost.languages.schemas.dialect import Translation
from waypost.languages.schemas.patterns import breadth
from waypost.languages.schemas.validators import document, matcher, validator
from waypost.languages.schemas.violations import Violation, explain
from waypost.languages.schemas.weight import weigh
from waypost.languages.values import MIB, Json, encode

_LIGHT = 64
MAX_WORK = _LIGHT * MIB
"""A schema's weight times a value's bytes. So a light schema takes any answer, and is not weighed against it."""


class Schema:
    __slots__ = ("_accepts", "_definitions", "_root", "_weight")

    def __init__(self, schema: Json, embedded: Mapping[str, Json] = MappingProxyType({})) -> None:
        plain = Translation(schema, embedded)
        for pattern, where in plain.patterns.items():
            _check_pattern(pattern, where)
        self._root, self._definitions = plain.root, plain.definitions
        self._weight = plain.subschemas
        if plain.definitions or plain.subschemas > _LIGHT:
            self._weight = weigh(plain.root, plain.definitions)
        if plain.patterns:
            self._weight = max(self._weight, max(map(breadth, plain.patterns)) // 2)
        self._accepts = validator(document(plain.root, plain.definitions))

    def violations(self, value: Json) -> list[Violation]:
        """Empty if the value is valid."""
        if self._weight > _LIGHT and len(encode(value)) > (limit := MAX_WORK // self._weight):
            return [Violation("$", f"is too large for so costly a schema: the limit is {limit} bytes")]
        return [] if self._accepts(value) else explain(self._root, self._definitions, value)


def compile_schema(schema: Json) -> Schema:
    return Schema(schema)


def _check_pattern(pattern: str, where: str) -> None:
    try:
        matcher(pattern)
    except SourceError:
        raise SourceError(
            f"at {shorten(where, 200) or '/'}: the pattern {shorten(pattern)!r} cannot be "
            "matched in linear time: it is malformed or too large, or it uses a backreference, "
            "a lookbehind, or a lookahead that does not directly follow a leading ^"
        ) from None
