"""What all node types share: their common fields, their edges, and their entries in the variables."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Annotated, ClassVar, Generic, TypeVar

from msgspec import Meta

from waypost.engine.graph import Edge, Node, NodeContext
from waypost.engine.policy import RetryRule
from waypost.languages.faults import Fault, shorten
from waypost.languages.templates import Scope
from waypost.languages.values import KIB, Json
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.moira.fields import DisplayFields
from waypost.nodes.moira.leniency import over_earlier_entry, placeholder_warning

Text = Annotated[str, Meta(min_length=1)]
Name = Annotated[str, Meta(min_length=1, max_length=KIB)]
NodeId = Annotated[str, Meta(max_length=KIB)]
SAME_EDGE = ("success", "default")
PLAIN_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,200}(?<=\S)")
"""The name of a queue or a signal."""
PLAIN_NAME_RULE = "1 to 200 characters, with no control character and no space at its end"
MAX_SCHEMA_BYTES = 512 * KIB


class Fields(DisplayFields, kw_only=True):
    id: NodeId
    type: str
    metadata: dict[str, Json] | None = None
    expose: dict[str, str] = {}
    on_error: str | None = None
    connections: dict[str, str | None] = {}


class Onward(Fields, kw_only=True):
    next: str | None = None


class Retried(Onward, kw_only=True):
    retry: list[RetryRule] = []


_Fields = TypeVar("_Fields", bound=Fields)


class WorkflowNode(Node, Generic[_Fields]):
    fields: ClassVar[type[Fields]]
    main_edge: ClassVar[str | None] = "default"
    """The connection that means the same as `next`."""
    pipeline: ClassVar[bool] = False
    """One of StageFlow's: it may omit any edge, and a cycle of such nodes needs `allow_cycles`."""
    tolerant: ClassVar[bool] = False
    """Unknown keys are accepted, in a graph that begins with a `start` node."""
    opens_graph: ClassVar[bool] = False
    closes_graph: ClassVar[bool] = False

    @classmethod
    def reads(cls, raw: dict[str, Json]) -> bool:
        return True

    def __init__(self, fields: _Fields, compiler: NodeCompiler) -> None:
        self.id, self.type, self.edges = fields.id, fields.type, []
        self.expose = tuple(fields.expose.items())
        self.checks = compiler.parent.graph.checks
        self.writes_merge = not self.pipeline
        self.never_taken: set[str] = set()
        self.connection_names = fields.connections.keys()
        self._unclaimed = dict(fields.connections)
        if isinstance(fields, Retried):
            self.retry = fields.retry
            _check_retry(fields.retry, compiler)
        self.compile(fields, compiler)
        if not self.closes_graph:
            self.on_error = self.side_edge("error", fields.on_error, compiler)
        elif fields.on_error:
            compiler.error("on_error", f"a node of type {self.type} has no edges")
        if self.main_edge:
            self._connect_next(fields.next if isinstance(fields, Onward) else None, self.main_edge, compiler)
        self._check_expose(compiler)
        self._check_unclaimed(compiler)

    def compile(self, fields: _Fields, compiler: NodeCompiler) -> None:
        """Check and compile the node's own fields."""
        raise NotImplementedError

    def link(self, compiler: NodeCompiler) -> None:
        """Do what needs the whole graph. Called only if all its edges lead somewhere."""

    # Edges.

    def edge(self, label: str, target: str | None) -> str | None:
        if target:
            self.edges.append(Edge(label, target))
        return target or None

    def connection(self, name: str) -> str | None:
        return self.edge(name, self._unclaimed.pop(name, None))

    def side_edge(self, name: str, written: str | None, compiler: NodeCompiler) -> str | None:
        """The edge `on_<name>`, which Moira's files spell `connections.<name>`."""
        return self._either(f"on_{name}", written, name, self.connection(name), compiler)

    def _either(
        self, key: str, written: str | None, name: str, connected: str | None, compiler: NodeCompiler
    ) -> str | None:
        if written and connected and written != connected:
            compiler.error(key, f"`{key}` and `connections.{name}` are the same edge, and lead to different nodes")
        return connected or self.edge(key, written)

    def dead_end(self, name: str) -> None:
        """A connection that must lead to a node, though no run takes it."""
        if self.connection(name):
            self.never_taken.add(name)

    def _connect_next(self, written: str | None, main: str, compiler: NodeCompiler) -> None:
        name = next((name for name in (main, *SAME_EDGE) if name in self._unclaimed), None)
        connected = self.connection(name) if name else next((to for label, to in self.edges if label == main), None)
        self.next = self._either("next", written, name or main, connected, compiler)
        if self.next is None:
            compiler.ends_path = True
            if not self.pipeline:
                compiler.open_edges.append(main)

    def _check_unclaimed(self, compiler: NodeCompiler) -> None:
        for name in list(self._unclaimed):
            if self.closes_graph:
                compiler.error("connections", f"a node of type {self.type} has no edges")
                return
            hint = compiler.parent.hint(name, ["error", "timeout", self.main_edge or "default"])
            compiler.warn(f"connections.{name}", f"the edge {shorten(name)!r} is never taken{hint}")
            self.dead_end(name)

    def _check_expose(self, compiler: NodeCompiler) -> None:
        types = compiler.parent.types
        for source, destination in self.expose:
            if not source.isidentifier():
                compiler.error("expose", f"{shorten(source)!r} is not a variable name: use letters, digits and '_'")
            compiler.binds("expose", [destination], identifiers=True)
            one, other = types.get(source), types.get(destination)
            if one and other and one.text != other.text and not (one.is_any or other.is_any):
                compiler.error("expose", f"'{source}' is declared {one.text}, and '{destination}' is {other.text}")

    # Variables.

    def entry(self, context: NodeContext, result: Json) -> dict[str, Json]:
        """The write of the node's own entry: the variable that has its id."""
        return {self.id: over_earlier_entry(context, self.id, result) if context.place.graph.lenient else result}

    def error_writes(self, context: NodeContext, fault: Fault) -> dict[str, Json]:
        return self.entry(context, {"error": fault.message})

    def require_values(self, text: str, undefined: Sequence[str]) -> None:
        if undefined:
            advice = "guard what is optional with {{#if}}"
            raise Fault("TemplateError", f"{self.id}: {text} uses {', '.join(undefined)}, which has no value; {advice}")

    def check_placeholders(self, context: NodeContext, text: str, undefined: Sequence[str]) -> None:
        """For text that someone reads. Moira's graphs may show them a placeholder."""
        if undefined and context.place.graph.lenient:
            context.warn(placeholder_warning(text, undefined))
        else:
            self.require_values(text, undefined)


def listed(names: Iterable[str]) -> list[str]:
    """Names for an event that a node emits at every visit: sorted, and no more than fit in 16 KiB."""
    shown = [shorten(name, KIB) for name in sorted(names)]
    return shown[: bisect_right(list(accumulate(len(name) + 3 for name in shown)), 16 * KIB)]


def paired(names: dict[str, str] | list[str]) -> dict[str, str]:
    """A list of names is short for a map in which each keeps its name."""
    return names if isinstance(names, dict) else {name: name for name in names}


def scope(context: NodeContext) -> Scope:
    return context.place.scope(context.variables)


def _check_retry(rules: list[RetryRule], compiler: NodeCompiler) -> None:
    limits = compiler.parent.policy.limits
    for number, rule in enumerate(rules):
        for field, value, name, limit in (
            ("max_attempts", rule.max_attempts, "max_retries", limits.max_retries),
            ("interval_seconds", rule.interval_seconds, "max_delay_seconds", limits.max_delay_seconds),
        ):
            if limit is not None and value > limit:
                compiler.error(f"retry[{number}].{field}", f"{value} is above the policy's {name} of {limit}")
