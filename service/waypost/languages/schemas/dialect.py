"""An authored schema into the plain draft-07 that the validator is given: known keywords only, and no annotations.

Every `$ref` is resolved here, to an entry of one table, so the validator never has anything to fetch.
"""

from collections.abc import Mapping
from itertools import starmap
from urllib.parse import unquote

from waypost.languages.faults import SourceError, shorten, suggest
from waypost.languages.paths import MISSING, follow
from waypost.languages.schemas.patterns import as_schema, without_lookaheads
from waypost.languages.values import MAX_NESTING, Json

MAX_SUBSCHEMAS = 10_000
MAX_PATTERNS = 100
MAX_PATTERN_LENGTH = 2000
MAX_REFERENCE_LEVELS = 500
TABLE = "#/definitions/"

_ONE = frozenset({"additionalItems", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"})
_LISTS = frozenset({"allOf", "anyOf", "oneOf"})
_MAPS = frozenset({"properties", "patternProperties", "dependencies"})
_TABLES = frozenset({"definitions", "$defs"})
_ASSERTIONS = frozenset(
    {"type", "enum", "const", "required", "pattern", "uniqueItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
)
_ANNOTATIONS: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format", "contentMediaType", "contentEncoding"), str),
    **dict.fromkeys(("$schema", "$id", "$comment", "$ref"), str),
    **dict.fromkeys(("readOnly", "writeOnly", "deprecated", "nullable"), bool),
    **dict.fromkeys(_TABLES, dict),
    "examples": list,
    "default": object,
}
_KEYWORDS = sorted({*_ONE, *_LISTS, *_MAPS, *_ASSERTIONS, *_ANNOTATIONS, "items", "globalInputs"})
_UNSUPPORTED = ("xOrderedUniqueReferences", "xContextPathSuffixes", "xPreservePlanPrefix", "xEvidenceBoundary")
_KINDS = {str: "a string", bool: "true or false", dict: "an object", list: "a list"}
_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")


class Translation:
    """Translates on construction. A `$ref` inside one of the `embedded` properties is relative to that property."""

    def __init__(self, schema: Json, embedded: Mapping[str, Json]) -> None:
        self.subschemas = 0
        self.patterns: dict[str, str] = {}
        self.definitions: dict[str, Json] = {}
        self._embedded = {id(entry) for entry in embedded.values()}
        self._keys: dict[int, str] = {}
        self._pending: list[tuple[str, Json, Json, str]] = []
        self._height = 0
        self.root = self._schema(schema, schema, "", 1)
        levels = 0
        while self._pending:
            key, target, document, where = self._pending.pop()
            self._height = 0
            self.definitions[key] = self._schema(target, document, where, 1)
            # The validator follows references on the native stack, so their longest chain must be short.
            levels += self._height
            if levels > MAX_REFERENCE_LEVELS:
                raise SourceError(f"the schema's definitions have more than {MAX_REFERENCE_LEVELS} levels in all")

    def _schema(self, schema: Json, document: Json, where: str, depth: int) -> Json:
        self.subschemas += 1
        self._height = max(self._height, depth)
        if self.subschemas > MAX_SUBSCHEMAS or depth > MAX_NESTING:
            raise SourceError(f"a schema is limited to {MAX_SUBSCHEMAS:,} subschemas and {MAX_NESTING} levels")
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise _error(where, "a schema must be an object, true or false")
        if id(schema) in self._embedded:
            document = schema
        plain = {}
        for keyword, setting in schema.items():
            if keyword in _ASSERTIONS:
                plain[keyword] = setting
            elif keyword not in _ANNOTATIONS:
                plain[keyword] = self._applicator(keyword, setting, document, where, depth + 1)
            elif not isinstance(setting, _ANNOTATIONS[keyword]):
                raise _error(where, f"'{keyword}' must be {_KINDS[_ANNOTATIONS[keyword]]}")
            elif keyword in _TABLES:
                for name, target in schema[keyword].items():
                    self._define(target, document, f"{where}/{keyword}/{shorten(name)}")
        if "type" in plain:
            plain["type"] = _types(plain["type"], schema.get("nullable", False), where)
        if "pattern" in plain:
            self._translate_pattern(plain, where)
        if "$ref" in schema:
            # Draft-07 ignores the keywords beside a `$ref`. Authors expect them to count, and under allOf they do.
            plain["allOf"] = [*plain.get("allOf", ()), self._reference(schema["$ref"], document, where)]
        return plain

    def _applicator(self, keyword: str, setting: Json, document: Json, where: str, depth: int) -> Json:
        inside = f"{where}/{keyword}"
        if keyword in _ONE or (keyword == "items" and not isinstance(setting, list)):
            return self._schema(setting, document, inside, depth)
        if keyword in _LISTS or keyword == "items":
            if not isinstance(setting, list) or not setting:
                raise _error(where, f"'{keyword}' must be a list of schemas that is not empty")
            return [self._schema(item, document, f"{inside}/{index}", depth) for index, item in enumerate(setting)]
        if keyword not in _MAPS:
            raise _error(where, _unknown(keyword))
        if not isinstance(setting, dict):
            raise _error(where, f"'{keyword}' must be an object")
        members = {}
        for name, member in setting.items():
            if keyword == "patternProperties":
                self._record_pattern(_pattern_text(name, inside), inside)
            if keyword == "dependencies" and isinstance(member, list):
                member = {"required": member}
            members[name] = self._schema(member, document, f"{inside}/{shorten(name)}", depth)
        return members

    def _translate_pattern(self, plain: dict[str, Json], where: str) -> None:
        *lookaheads, (plain["pattern"], _) = pieces = without_lookaheads(_pattern_text(plain["pattern"], where))
        for pattern, _ in pieces:
            self._record_pattern(pattern, where)
        if lookaheads:
            self.subschemas += 2 * len(lookaheads)
            plain["allOf"] = [*plain.get("allOf", ()), *starmap(as_schema, lookaheads)]

    def _record_pattern(self, pattern: str, where: str) -> None:
        self.patterns.setdefault(pattern, where)
        if len(self.patterns) > MAX_PATTERNS:
            raise SourceError(f"a schema is limited to {MAX_PATTERNS} different patterns")

    def _reference(self, reference: str, document: Json, where: str) -> Json:
        if reference != "#" and not reference.startswith("#/"):
            raise _error(
                where, f"$ref {shorten(reference)!r} must point into this schema, as '#/definitions/name' does"
            )
        pointer = unquote(reference[1:])
        target = follow(document, (step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]))
        if target is MISSING:
            raise _error(where, f"$ref {shorten(reference)!r} points at nothing")
        return {"$ref": TABLE + self._define(target, document, shorten(pointer))}

    def _define(self, target: Json, document: Json, where: str) -> str:
        if id(target) not in self._keys:
            self._keys[id(target)] = key = str(len(self._keys))
            self._pending.append((key, target, document, where))
        return self._keys[id(target)]


def _pattern_text(pattern: Json, where: str) -> str:
    if not isinstance(pattern, str) or len(pattern) > MAX_PATTERN_LENGTH:
        raise _error(where, f"a pattern must be a string of at most {MAX_PATTERN_LENGTH} characters")
    return pattern


def _types(setting: Json, nullable: bool, where: str) -> Json:
    names = setting if isinstance(setting, list) else [setting]
    for name in names:
        if name not in _TYPES:
            hint = suggest(str(name), _TYPES) or f"; use one of {', '.join(_TYPES)}"
            raise _error(where, f"unknown type {shorten(repr(name))}{hint}")
    return [*names, "null"] if nullable and "null" not in names else setting


def _unknown(keyword: str) -> str:
    if keyword in _UNSUPPORTED:
        return f"the keyword '{keyword}' is not supported"
    if keyword == "globalInputs":
        return "'globalInputs' belongs at the top of an inputSchema"
    return f"unknown keyword {shorten(keyword)!r}{suggest(keyword, _KEYWORDS)}"


def _error(where: str, problem: str) -> SourceError:
    return SourceError(f"at {shorten(where, 200)}: {problem}" if where else problem)
