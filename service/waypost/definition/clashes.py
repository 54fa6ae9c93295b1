"""Checks of names and tags that compile, and that would not mean in a run what they seem to mean."""

import re
from collections.abc import Iterator, Mapping

from waypost.definition.behaviour import Behaviour
from waypost.definition.graphs import GraphBuilder
from waypost.definition.unset import SYSTEM_NAMES
from waypost.languages.faults import shorten
from waypost.languages.templates import Template
from waypost.languages.values import Json
from waypost.nodes.agent_directive import AgentDirective
from waypost.nodes.map import Map

_TAG = re.compile(r"(?<![\\$])\{\{([\w-]++)[^{}\n]{0,80}\}\}")


def check_replaced_variables(builder: GraphBuilder, behaviours: Mapping[str, Behaviour]) -> None:
    """A node's entry is stored under the node's id, where it would replace a variable of that name."""
    inputs = builder.source.fields.inputs or {}
    read_elsewhere = {name for id, it in builder.compilers.items() for read in it.reads for name in read.names - {id}}
    for id, node in builder.nodes.items():
        has_result = behaviours[id].entry is not None
        has_entry = not builder.graph.lenient and (has_result or node.on_error)
        replacing = f"its {'result' if has_result else 'error'} would replace"
        if id in inputs and (has_entry or node.is_lock or isinstance(node, AgentDirective)):
            builder.report("error", id, "id", f"{replacing} the input {shorten(id)!r}; rename one")
        elif has_entry and id in read_elsewhere and id not in builder.compilers[id].writes:
            writer = next((it for it in builder.writers.get(id, ()) if _loses_write(builder, it, id)), None)
            if writer is not None:
                problem = f"{replacing} the variable {shorten(id)!r}, which '{shorten(writer)}' writes"
                builder.report("error", id, "id", f"{problem}; rename one")


def _loses_write(builder: GraphBuilder, writer: str, id: str) -> bool:
    """Whether the entry of the node `id` takes the place of what `writer` put under that name."""
    node = builder.nodes[writer]
    if isinstance(node, Map) and id not in (node.item_var, node.index_var):
        # It collects after its body has run, and the body's entries stay in their iterations.
        return builder.whole and id not in builder.region(writer, node.body)
    return not node.opens_graph  # An entry node may give a step's entry a default, for the first round of a loop.


def check_hidden_variables(builder: GraphBuilder) -> None:
    """In a template, a system variable wins over the graph's own variable of that name."""
    hidden = SYSTEM_NAMES & builder.declared
    for _, compiler in builder.compiled if hidden else ():
        for read in compiler.reads:
            for name in sorted(hidden & read.names) if isinstance(read.source, Template) else ():
                compiler.error(read.field, f"{name!r} is Waypost's own in a template, and hides yours; rename yours")


def check_unrendered_tags(builder: GraphBuilder, known: set[str]) -> None:
    """Warn of a tag that names a variable in a text that is no template."""
    fields = builder.source.fields
    places = [("", {"systemReminder": fields.systemReminder}, set[str]())]
    for raw in fields.nodes:
        if isinstance(id := raw.get("id"), str) and id in builder.compilers and id not in builder.unsound:
            rendered = {read.source.source for read in builder.compilers[id].reads if isinstance(read.source, Template)}
            places.append((id, raw | {"metadata": None}, rendered))
    for id, values, rendered in places:
        for field, text in _texts(values, ""):
            if text not in rendered and (tag := next((it for it in _TAG.finditer(text) if it[1] in known), None)):
                builder.report("warning", id, field, f"this is no template, so {tag[0]!r} stays as it is written")


def _texts(value: Json, field: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _texts(inner, f"{field}.{shorten(key)}" if field else key)
    elif isinstance(value, list):
        for number, inner in enumerate(value):
            yield from _texts(inner, f"{field}[{number}]")
