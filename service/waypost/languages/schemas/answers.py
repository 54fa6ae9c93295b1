"""The schema of an agent's answer: a node's `inputSchema`, with the globals that it names, closed to extra keys."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice

from waypost.languages.faults import SourceError, shorten, suggest
from waypost.languages.schemas.checking import Schema
from waypost.languages.schemas.violations import MAX_VIOLATIONS, Violation, undeclared
from waypost.languages.values import MAX_NESTING, Json, to_text

_EMPTY = {
    "type": "object",
    "description": "This step takes no data: only an empty object, {}, is accepted.",
    "properties": {},
    "additionalProperties": False,
}


class AnswerSchema:
    """`shown` is the JSON text that the agent sees, and `fields` are all the top-level keys that an answer may have."""

    __slots__ = ("_declared", "_schema", "contradictions", "fields", "global_names", "shown")

    def __init__(self, shown: dict[str, Json], global_names: tuple[str, ...]) -> None:
        checked = _closed(shown, 0)
        self._schema = Schema(checked, {name: checked["properties"][name] for name in global_names})
        self._declared = list(shown.get("properties", ()))
        self.shown = to_text(shown)
        self.global_names = global_names
        self.fields = frozenset(self._declared)
        self.contradictions = list(islice(_contradictions(checked | {"additionalProperties": False}), 10))

    def violations(self, answer: Json) -> list[Violation]:
        found = self._schema.violations(answer)
        if type(answer) is not dict or self.fields.issuperset(answer):
            return found
        # A top-level key has nowhere to be stored unless it is declared, even if the schema is open.
        extra = islice((key for key in answer if key not in self.fields), MAX_VIOLATIONS - len(found))
        return list(dict.fromkeys([*found, *(undeclared("$", key, self._declared) for key in extra)]))


def compile_answer_schema(input_schema: Json | None, registry: Mapping[str, Json]) -> AnswerSchema:
    """`registry` maps the name of each global to its entry, as written."""
    if input_schema is None:
        return _NO_ANSWER
    if not isinstance(input_schema, dict):
        raise SourceError("inputSchema must be an object")
    shown = dict(input_schema)
    names = shown.pop("globalInputs", [])
    local = shown.get("properties", {})
    if not isinstance(local, dict):
        raise SourceError("'properties' must be an object")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise SourceError("'globalInputs' must be a list of names from variableRegistry")
    for name in names:
        if name not in registry:
            raise SourceError(f"globalInputs names {shorten(name)!r}, which is not declared{suggest(name, registry)}")
        if name in local:
            raise SourceError(f"{shorten(name)!r} is in both globalInputs and properties; keep one")
    if names:
        shown["properties"] = local | {name: registry[name] for name in names}
    shown.setdefault("type", "object")
    return AnswerSchema(shown, tuple(dict.fromkeys(names)))


def _closed(schema: Json, depth: int) -> Json:
    """Forbid extra keys in each object that lists its properties, down through `properties` and `items` only."""
    if not isinstance(schema, dict) or depth > MAX_NESTING:
        return schema
    closed = dict(schema)
    if isinstance(properties := schema.get("properties"), dict):
        closed["properties"] = {name: _closed(member, depth + 1) for name, member in properties.items()}
        kind = schema.get("type")
        if kind == "object" or (isinstance(kind, list) and "object" in kind):
            closed.setdefault("additionalProperties", False)
    if "items" in schema:
        closed["items"] = _closed(schema["items"], depth + 1)
    return closed


def _contradictions(schema: Json) -> Iterator[tuple[str, Collection[str]]]:
    """Each field that is required and not allowed, with those that are."""
    if isinstance(schema, dict):
        properties = schema.get("properties", {})
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            for name in schema.get("required", ()):
                if name not in properties:
                    yield name, properties
        for member in (*properties.values(), schema.get("items")):
            yield from _contradictions(member)


_NO_ANSWER = AnswerSchema(_EMPTY, ())
