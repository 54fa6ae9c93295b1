"""Where a definition takes text or a schema, and so may have `{$file: path}`. Any other place holds data.

A place is a dict from the keys or items below it to their places. A test compares this table with the format's schema.
"""

from enum import Enum
from typing import Any, TypeAlias


class Rule(Enum):
    TEXT = "The place takes text."
    SCHEMA = "The place takes a schema."
    KEYS = "The place of any key of an object here."
    ITEMS = "The place of any item of a list here."


Place: TypeAlias = dict[str | Rule, Any]

DATA: Place = {}
TEXT: Place = {Rule.TEXT: True}
_TEXTS: Place = {Rule.KEYS: TEXT, Rule.ITEMS: TEXT}


def _all(place: Place, keys: str) -> Place:
    return dict.fromkeys(keys.split(), place)


SCHEMA: Place = {Rule.SCHEMA: True}
_SCHEMAS: Place = {Rule.KEYS: SCHEMA, Rule.ITEMS: SCHEMA}
SCHEMA |= {
    Rule.ITEMS: SCHEMA,
    **_all(TEXT, "title description markdownDescription pattern"),
    **_all(SCHEMA, "items additionalItems unevaluatedItems contains not if then else"),
    **_all(SCHEMA, "additionalProperties unevaluatedProperties propertyNames"),
    **_all(_SCHEMAS, "properties patternProperties dependentSchemas dependencies definitions $defs"),
    **_all(_SCHEMAS, "allOf anyOf oneOf prefixItems"),
}

_NODE: Place = {
    **_all(TEXT, "id type next then else default body finally merge"),
    **_all(TEXT, "on_error on_rejected on_timeout timeout timeoutSeconds"),
    **_all(TEXT, "directive completionCondition hint reason message chatId parseMode format"),
    **_all(TEXT, "condition items item_var index_var mode stage graphId subpipeline_id result_output"),
    **_all(TEXT, "queue basePath image source key keyTemplate value outputVariable"),
    **_all(_TEXTS, "connections expose inputs outputs artifact_outputs inputMapping outputMapping collect"),
    **_all(_TEXTS, "expressions consume artifacts finalOutput tags"),
    **_all(_all(TEXT, "tag keyPattern keySearch"), "filter search"),
    "input": TEXT | _TEXTS,
    "inputSchema": SCHEMA,
    "arguments": {"vars": _TEXTS},
    "attachment": _all(TEXT, "kind data encoding filename mimeType"),
    "attachments": {Rule.KEYS: {"description": TEXT}},
    "branches": {Rule.ITEMS: TEXT | _all(TEXT, "entry id")},
    "cases": {Rule.ITEMS: _all(TEXT, "when next output")},
    "except": {Rule.ITEMS: _all(TEXT, "next result_var") | {"error_equals": _TEXTS}},
    "files": {Rule.ITEMS: _all(TEXT, "path source attachment from content")},
    "retry": {Rule.ITEMS: {"error_equals": _TEXTS}},
}

GRAPH: Place = {
    **_all(TEXT, "id entry queue systemReminder slug visibility api_version $schema"),
    **_all(_TEXTS, "requiredInputs previousSlugs"),
    **_all(_SCHEMAS, "inputs variableRegistry"),
    "nodes": {Rule.ITEMS: _NODE},
}
GRAPH["subpipelines"] = {Rule.KEYS: GRAPH}


def place_below(place: Place, holder: Any, step: str | int) -> Place:
    if isinstance(step, int):
        below: Place = place.get(Rule.ITEMS, DATA)
    elif place is SCHEMA and step == "default":
        # No object is a fit default for a string, so it cannot be meant as data.
        below = TEXT if holder.get("type") == "string" else DATA
    else:
        below = place.get(step) or place.get(Rule.KEYS, DATA)
    return below
