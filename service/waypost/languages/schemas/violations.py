"""Where and why a value breaks a schema.

The validator's own report is built whole before its first entry can be read, which takes seconds for a large answer
with many faults. So the validator only says yes or no, and this walk asks it about ever smaller parts.
"""

from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import TypeAlias

import msgspec

from waypost.languages.faults import shorten, suggest
from waypost.languages.schemas.dialect import TABLE
from waypost.languages.schemas.validators import Accepts, document, matcher, validator
from waypost.languages.values import KIB, MIB, Json, to_text

MAX_VIOLATIONS = 20
_MAX_EFFORT = 2 * MIB
_KINDS = {str: "a string", bool: "a boolean", int: "a number", float: "a number", list: "an array", dict: "an object"}
_RULES = {
    "enum": "must be one of {}",
    "const": "must be {}",
    "pattern": "must match the pattern {}",
    "multipleOf": "must be a multiple of {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "minProperties": "must have at least {} fields",
    "maxProperties": "must have at most {} fields",
    "uniqueItems": "must not hold the same item twice",
    "contains": "must hold an item that fits {}",
    "propertyNames": "must have only keys that fit {}",
    "anyOf": "must fit at least one of {}",
    "oneOf": "must fit exactly one of {}",
    "not": "must not fit {}",
}


class Violation(msgspec.Struct, frozen=True):
    """`path` is written like `$.tasks[2].title`, where `$` is the whole value."""

    path: str
    message: str


_Suspect: TypeAlias = tuple[Json, Json, str]
"""A schema, a value that it does not accept, and the value's path."""


class _Exhausted(Exception):
    """Explaining further would cost too much."""


def field_path(path: str, key: str) -> str:
    return f"{path}.{key}" if len(key) <= 60 and key.replace("-", "_").isidentifier() else f"{path}[{_quote(key, 60)}]"


def undeclared(path: str, key: str, declared: list[str]) -> Violation:
    hint = suggest(key, declared) or (f"; the fields are {_quote(declared)}" if declared else "")
    return Violation(shorten(field_path(path, key), 200), f"the field {_quote(key, 60)} is not allowed{hint}")


def explain(schema: Json, definitions: dict[str, Json], value: Json) -> list[Violation]:
    """The first violations, at least one, of a value that the schema does not accept."""
    walk = _Walk(definitions)
    found: dict[Violation, None] = {}
    stack = [walk.findings(schema, value, "$")]
    try:
        while stack and len(found) < MAX_VIOLATIONS:
            finding = next(stack[-1], None)
            if finding is None:
                stack.pop()
            elif isinstance(finding, Violation):
                found[Violation(shorten(finding.path, 200), finding.message)] = None
            else:
                walk.spend(KIB)
                stack.append(walk.findings(*finding))
    except _Exhausted:
        pass
    return list(found) or [Violation("$", "does not fit the schema")]


class _Walk:
    def __init__(self, definitions: dict[str, Json]) -> None:
        self._definitions = definitions
        self._validators: dict[tuple[int, str], Accepts] = {}
        self._effort = 0

    def spend(self, effort: int) -> None:
        self._effort += effort
        if self._effort > _MAX_EFFORT:
            raise _Exhausted

    def _accepts(self, schema: Json, keyword: str = "") -> Accepts:
        """The validator of a subschema, or of one of its keywords."""
        if (key := (id(schema), keyword)) not in self._validators:
            text = document({keyword: schema[keyword]} if keyword else schema, self._definitions)
            self.spend(len(text))
            self._validators[key] = validator(text)
        return self._validators[key]

    def findings(self, schema: Json, value: Json, path: str) -> Iterator[Violation | _Suspect]:
        if isinstance(schema, bool):
            yield Violation(path, "is not allowed")
            return
        if "type" in schema and not self._accepts(schema, "type")(value):
            wanted = " or ".join(schema["type"]) if isinstance(schema["type"], list) else schema["type"]
            yield Violation(path, f"must be of type {wanted}, but is {_KINDS.get(type(value), 'null')}")
            return
        for keyword, setting in schema.items():
            if keyword in _RULES and not self._accepts(schema, keyword)(value):
                yield Violation(path, _RULES[keyword].format(_quote(setting)))
        if isinstance(value, dict):
            yield from self._fields(schema, value, path)
        elif isinstance(value, list) and "items" in schema:
            yield from self._items(schema, value, path)
        for other in self._beside(schema, value):
            if not self._accepts(other)(value):
                yield other, value, path

    def _beside(self, schema: dict[str, Json], value: Json) -> Iterator[Json]:
        yield from schema.get("allOf", ())
        if "$ref" in schema:
            yield self._definitions[schema["$ref"].removeprefix(TABLE)]
        if "if" in schema:
            yield schema.get("then" if self._accepts(schema["if"])(value) else "else", True)
        if isinstance(value, dict):
            yield from (other for key, other in schema.get("dependencies", {}).items() if key in value)

    def _fields(self, schema: dict[str, Json], value: dict[str, Json], path: str) -> Iterator[Violation | _Suspect]:
        for key in schema.get("required", ()):
            if key not in value:
                yield Violation(field_path(path, key), f"the required field {_quote(key, 60)} is missing")
        properties = schema.get("properties", {})
        patterned = [(matcher(pattern), member) for pattern, member in schema.get("patternProperties", {}).items()]
        additional = schema.get("additionalProperties", True)
        for key, item in value.items():
            self.spend(1 + len(patterned))
            members = [member for matches, member in patterned if matches(key)]
            if key in properties:
                members.append(properties[key])
            if not members and additional is False:
                self.spend(KIB)
                yield undeclared(path, key, list(islice(properties, 200)))
                continue
            for member in members or [additional]:
                if not self._accepts(member)(item):
                    yield member, item, field_path(path, key)

    def _items(self, schema: dict[str, Json], value: list[Json], path: str) -> Iterator[_Suspect]:
        items = schema["items"]
        leading, rest = (items, schema.get("additionalItems", True)) if isinstance(items, list) else ([], items)
        tests = chain(map(self._accepts, leading), repeat(self._accepts(rest)))
        self.spend(len(value))
        for index, (item, accepts) in enumerate(zip(value, tests, strict=False)):
            if not accepts(item):
                yield leading[index] if index < len(leading) else rest, item, f"{path}[{index}]"


def _quote(setting: Json, limit: int = 200) -> str:
    return shorten(to_text(setting), limit)
