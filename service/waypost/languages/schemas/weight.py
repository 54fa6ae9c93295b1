"""How many subschemas can apply to one place in a value. That bounds the time of a check, however `$ref`s combine."""

from collections import Counter
from collections.abc import Iterable, Iterator

from waypost.languages.faults import SourceError
from waypost.languages.schemas.dialect import TABLE
from waypost.languages.values import MAX_NESTING, Json

MAX_WEIGHT = 1000
_MAX_CHAIN = 32
_MAX_EFFORT = 200_000


def weigh(root: Json, definitions: dict[str, Json]) -> int:
    """Visit each distinct group of subschemas that some place can meet, and return the size of the largest."""
    heaviest = effort = 0
    seen: set[frozenset[tuple[int, int]]] = set()
    level = [[root]]
    for _ in range(MAX_NESTING + 1):
        deeper = []
        for group in level:
            if (key := frozenset(Counter(map(id, group)).items())) in seen:
                continue
            seen.add(key)
            applied = _applied(group, definitions)
            heaviest = max(heaviest, len(applied))
            for inner in _groups_inside([schema for schema in applied if isinstance(schema, dict)]):
                effort += len(applied) + len(inner)
                if effort > _MAX_EFFORT:
                    raise SourceError("the schema combines its subschemas in too many ways to be checked quickly")
                if inner:
                    deeper.append(inner)
        level = deeper
    return heaviest


def _applied(group: list[Json], definitions: dict[str, Json]) -> list[Json]:
    """The group, and all that it applies to the same place, once for each way of getting there."""
    applied: list[Json] = []
    for _ in range(_MAX_CHAIN):
        applied += group
        if len(applied) > MAX_WEIGHT:
            raise SourceError(
                f"the schema can apply more than {MAX_WEIGHT} subschemas to one value; "
                "look for a $ref that is reached in several ways, or that leads back to itself"
            )
        group = [other for schema in group if isinstance(schema, dict) for other in _beside(schema, definitions)]
        if not group:
            return applied
    raise SourceError(
        f"a $ref leads back to itself without entering a property or an item, or more than {_MAX_CHAIN} "
        "$ref, allOf, anyOf and the like are nested"
    )


def _beside(schema: dict[str, Json], definitions: dict[str, Json]) -> Iterator[Json]:
    if "$ref" in schema:
        yield definitions[schema["$ref"].removeprefix(TABLE)]
    for keyword in ("allOf", "anyOf", "oneOf"):
        yield from schema.get(keyword, ())
    yield from schema.get("dependencies", {}).values()
    yield from _settings([schema], "not", "if", "then", "else")


def _groups_inside(schemas: list[dict[str, Json]]) -> Iterator[list[Json]]:
    """The groups that meet each named property, any other property, the keys, and each item."""
    # Any pattern is taken to match any key.
    patterned = [member for schema in schemas for member in schema.get("patternProperties", {}).values()]
    for name in [*{name for schema in schemas for name in schema.get("properties", ())}, None]:
        named = (schema.get("properties", {}).get(name, schema.get("additionalProperties")) for schema in schemas)
        yield [*patterned, *(member for member in named if member is not None)]
    yield _settings(schemas, "propertyNames")
    tuples = [schema for schema in schemas if isinstance(schema.get("items"), list)]
    everywhere = [member for member in _settings(schemas, "items", "contains") if not isinstance(member, list)]
    for index in range(max((len(schema["items"]) for schema in tuples), default=0) + 1):
        yield everywhere + [
            schema["items"][index] if index < len(schema["items"]) else schema.get("additionalItems", True)
            for schema in tuples
        ]


def _settings(schemas: Iterable[dict[str, Json]], *keywords: str) -> list[Json]:
    return [schema[keyword] for schema in schemas for keyword in keywords if keyword in schema]
