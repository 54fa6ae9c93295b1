"""Keeps a definition that was stored in an earlier format meaning what it meant."""

from collections.abc import Iterator

from waypost.languages.values import Json, parse, to_text

_LATER_KEYS = ("attachments", "queue", "maxLostClaims", "on_error", "on_timeout")
"""Format 1 accepted any key in an agent step, and ignored these."""
_PARALLEL = "parallel"
"""In format 1, every such node had the meaning of `merge: new`."""


def differs_in_format_1(definition: str) -> bool:
    """Whether a valid definition would mean something else in format 1."""
    # JSON may spell a key with escapes.
    if "\\u00" not in definition and not any(f'"{key}"' in definition for key in (*_LATER_KEYS, _PARALLEL)):
        return False
    return any(node.keys() & _LATER_KEYS or node["type"] == _PARALLEL for node in _nodes(parse(definition)))


def from_format_1(definition: str) -> str:
    """A definition of format 1, written as today's format says the same."""
    if not differs_in_format_1(definition):
        return definition
    for node in _nodes(document := parse(definition)):
        for key in _LATER_KEYS:
            node.pop(key, None)
        if node["type"] == _PARALLEL:
            node["merge"] = "new"
    return to_text(document)


def _nodes(graph: Json) -> Iterator[Json]:
    yield from graph["nodes"]
    for child in (graph.get("subpipelines") or {}).values():
        yield from _nodes(child)
