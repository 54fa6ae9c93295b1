"""Compiles one graph, under the declarations that are in force in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

from waypost.definition import shapes
from waypost.definition.compilation import Compilation
from waypost.definition.declarations import Inputs, Registry, TypedVariables, all_checks
from waypost.definition.shapes import GraphFields
from waypost.definition.topology import Topology
from waypost.engine.graph import Graph
from waypost.errors import NextAction
from waypost.languages.faults import shorten, suggest
from waypost.languages.templates import Template
from waypost.languages.types import Type, Types
from waypost.languages.values import KIB, Json, to_text
from waypost.nodes import NODE_TYPES
from waypost.nodes.base import WorkflowNode
from waypost.nodes.compiling import NodeCompiler, Severity, words_in_tags
from waypost.stages.builtin import BUILTIN
from waypost.stages.registered import RegisteredStage

MAX_STANDING_TEXT = 128 * KIB
"""The limit on the reminder and the teleport hints together, since they are sent with every step."""


class Source:
    """A graph as it was written."""

    def __init__(self, name: str, path: str, fields: GraphFields) -> None:
        self.name, self.path, self.fields = name, path, fields
        self.children: dict[str, Source | None] = {}
        """None for a child whose shape is wrong."""
        self.nodes: list[tuple[type[WorkflowNode[Any]], Any]] = []
        self.faulty: list[list[str]] = []
        """For each of `nodes`, the fields whose shape is wrong, and which have stand-ins."""
        self.broken: set[str] = set()
        """Ids of nodes whose shape is wrong."""
        self.broken_words: set[str] = set()
        """The words in those nodes. Any may be a name that they declare, so none is reported as undeclared."""
        self.intact = True
        """Whether the shape of every node could be read."""
        self.inputs: Inputs | None = None
        starts = [raw.get("id") for raw in fields.nodes if raw.get("type") == "start"]
        self.lenient = fields.entry in starts if fields.entry else bool(starts)
        """It begins with a `start` node, as Moira's graphs do."""

    def read_nodes(self, compilation: Compilation) -> None:
        for index, raw in enumerate(self.fields.nodes):
            id = raw["id"] if isinstance(raw.get("id"), str) else None

            prefix = f"{self.path}nodes[{index}]." if id is None else self.path
            error = under(prefix, partial(compilation.cannot_compile, id or ""))
            kind, ignored = _node_class(raw, error), None
            if kind and kind.tolerant and not compilation.lints:
                raw = shapes.without_unknown_keys(kind.fields, raw)
            elif kind and kind.tolerant and self.lenient:
                ignored = under(prefix, partial(compilation.report, "warning", id or ""))
            fields, faulty = shapes.salvage(kind.fields, raw, error, ignored) if kind else (None, [])
            if kind and fields and id is not None:
                self.nodes.append((kind, fields))
                self.faulty.append(faulty)
            if faulty or not fields:
                self.intact = False
                self.broken.add(id or "")
                self.broken_words |= _words(raw)


def _words(raw: Json) -> set[str]:
    return set(re.findall(r"[\w-]+", to_text(raw)))


def under(prefix: str, complain: shapes.Complain) -> shapes.Complain:
    return lambda field, message: complain(f"{prefix}{field}", message)


def _node_class(raw: dict[str, Json], error: shapes.Complain) -> type[WorkflowNode[Any]] | None:
    name = raw.get("type")
    if not isinstance(name, str):
        error("type", "the key 'type' is required, and is a string")
    elif name in NODE_TYPES:
        return next(kind for kind in NODE_TYPES[name] if kind.reads(raw))
    elif "." in name:
        error("type", f"the extension node {shorten(name)!r} is not supported; register a stage for a worker instead")
    else:
        hint = suggest(name, NODE_TYPES) or f"; the types are {', '.join(sorted(NODE_TYPES))}"
        error("type", f"unknown node type {shorten(name)!r}{hint}")
    return None


class Declarations(NamedTuple):
    """The declarations that are in force in a graph. A child inherits each kind that it does not declare itself."""

    named: Types
    typed: TypedVariables
    registry: Registry | None
    callable: Source | None
    """The graph whose `subpipelines` are in force."""


class GraphBuilder:
    """The `GraphCompiler` of a graph's nodes."""

    def __init__(
        self,
        compilation: Compilation,
        source: Source,
        declarations: Declarations,
        builder_of: Callable[[Source, Declarations], GraphBuilder],
    ) -> None:
        """`builder_of` gives the builder of a child, when it inherits these declarations."""
        self._builder_of = builder_of
        self.compilation, self.source, self.declarations = compilation, source, declarations
        self.default_queue = compilation.default_queue if source.fields.queue is None else source.fields.queue
        self.sources_put, self.playbooks = compilation.sources, compilation.playbooks
        self.policy, self.document_id = compilation.policy, compilation.document_id
        self.registry: Mapping[str, Json] = declarations.registry.entries if declarations.registry else {}
        self.types: Mapping[str, Type] = declarations.typed.types
        self.is_stageflow_file = compilation.is_stageflow_file
        self.has_registry = source.fields.variableRegistry is not None
        self.nodes: dict[str, WorkflowNode[Any]] = {}
        self.compilers: dict[str, NodeCompiler] = {}
        self.fields: dict[str, Any] = {}
        self.compiled: list[tuple[WorkflowNode[Any], NodeCompiler]] = []
        """Every node, also one whose id a later node repeats."""
        self.inputs = {*source.fields.requiredInputs, *(source.fields.inputs or ())}
        """The names of the variables that its callers give it."""
        self.callees: dict[GraphBuilder, None] = {}
        self.unsound: dict[str, set[str]] = {}
        """The nodes with an error, other than an edge that leads nowhere. Each may mean to write any of its words."""
        self.whole = source.intact
        """All its nodes compiled, and all its edges lead somewhere."""
        graph = self.graph = Graph(
            source.name, (source.path, declarations.registry.path if declarations.registry else "")
        )
        graph.reminder, graph.required = source.fields.systemReminder or "", source.fields.requiredInputs
        graph.lenient = source.lenient
        graph.checks = all_checks(
            declarations.registry.checks if declarations.registry else {}, declarations.typed.checks
        )
        if registry := declarations.registry:
            graph.fragments, graph.file_sources = registry.fragments.copy(), registry.file_sources
            graph.defaults, graph.inherited_defaults = (
                (registry.defaults, {}) if self.has_registry else ({}, registry.defaults)
            )
        graph.fragments.playbooks = self.playbooks.parts
        if source.inputs:
            source.inputs.apply(graph)

    def build(self) -> None:
        allowed = self.policy.node_types
        if (version := self.source.fields.version) > 1:
            problem = (
                f"a newer StageFlow saved this file, in version {version} of its format, and Waypost reads version 1"
            )
            self.cannot_compile("", "version", f"{problem}; the workflow's own version belongs in `metadata`")
        for (kind, fields), faulty in zip(self.source.nodes, self.source.faulty, strict=True):
            if fields.id in self.nodes:
                self.report("error", fields.id, "id", f"two nodes have the id {shorten(fields.id)!r}")
            if allowed is not None and fields.type not in allowed:
                self.report("error", fields.id, "type", f"the policy does not allow the node type '{fields.type}'")
            compiler = self.compilers[fields.id] = NodeCompiler(self, fields.id, faulty)
            self.nodes[fields.id], self.fields[fields.id] = kind(fields, compiler), fields
            self.compiled.append((self.nodes[fields.id], compiler))
        self.graph.nodes.update(self.nodes)
        self._find_entry()
        for id, node in self.nodes.items():
            node.ends_path = node.closes_graph or self.compilers[id].ends_path
            may_hold_lock = node.is_lock or node.inner or node.callee or node.called_workflow
            node.records_exit = bool(may_hold_lock and self.graph.teleports)
        for raw in self.source.fields.nodes if self.compilation.nodes_in_error else ():
            if isinstance(raw.get("id"), str) and raw["id"] in self.compilation.nodes_in_error:
                self.unsound.setdefault(raw["id"], set()).update(_words(raw))
        self._check_edges()
        NodeCompiler(self, "").warn_of_moira_tools("systemReminder", self.graph.reminder)
        standing = (self.graph.reminder, *self.graph.teleports, *self.graph.teleports.values())
        if sum(len(text.encode()) for text in standing) > MAX_STANDING_TEXT:
            self.report("error", "", "systemReminder", "the reminder and the teleport hints pass 128 KiB together")

    def link(self) -> None:
        """Call this after every graph is built, because only then are the inputs that its callers give known."""
        if self.has_registry:
            self.graph.declared = frozenset(self.declared)
        if self.whole:
            for id, node in self.nodes.items():
                node.link(self.compilers[id])

    def _find_entry(self) -> None:
        written = self.source.fields.entry
        openers = [id for id, node in self.nodes.items() if node.opens_graph]
        self.graph.entry = written or (openers[0] if openers else "")
        if len(openers) > 1:
            self.report("error", openers[1], "type", f"a graph has one start or entry node, and '{openers[0]}' is one")
        if written and written not in self.nodes and written not in self.source.broken:
            self.cannot_compile("", "entry", f"there is no node {shorten(written)!r}{suggest(written, self.nodes)}")
        elif not written and not openers and self.source.intact:
            self.cannot_compile("", "entry", "there is no first node: give `entry`, or add a start or entry node")
        self.whole &= bool(written or openers) and self.graph.entry in self.nodes

    def _check_edges(self) -> None:
        for node, compiler in self.compiled:
            for label, target in node.edges:
                if target not in self.nodes and target not in self.source.broken:
                    self.whole = False
                    field = f"connections.{label}" if label in node.connection_names else label
                    hint = self.hint(target, self.nodes)
                    compiler.cannot_compile(field, f"there is no node {shorten(target)!r}{hint}")

    @cached_property
    def declared(self) -> set[str]:
        self.compilation.work.spend(len(self.registry) + len(self.types))
        return {*self.registry, *self.types, *self.inputs}.union(*(compiler.bound for _, compiler in self.compiled))

    @cached_property
    def writers(self) -> dict[str, list[str]]:
        """The nodes that write each variable, apart from their own entries."""
        found: dict[str, list[str]] = {}
        for id, compiler in self.compilers.items():
            for name in compiler.writes:
                found.setdefault(name, []).append(id)
        return found

    @cached_property
    def doubtful_names(self) -> set[str]:
        """Those that a node with an error may write."""
        return self.source.broken_words.union(*self.unsound.values())

    @property
    def takes_any_input(self) -> bool:
        return not (self.source.path or self.has_registry or self.inputs or self.source.inputs)

    @cached_property
    def topology(self) -> Topology:
        nodes = self.nodes
        targets = {id: {to: None for _, to in node.edges if to in nodes} for id, node in nodes.items()}
        return Topology(targets, self.compilation.work)

    @cached_property
    def pipeline_cycle(self) -> list[str] | None:
        """A cycle of pipeline nodes, which a policy must allow with `allow_cycles`."""
        return self.topology.cycle({id: None for id, node in self.nodes.items() if node.pipeline})

    def cannot_compile(self, node_id: str, field: str, message: str, next_action: NextAction | None = None) -> None:
        self.compilation.cannot_compile(node_id, f"{self.source.path}{field}", message, next_action)

    @cached_property
    def read_names(self) -> set[str]:
        defaults = self.declarations.registry.texts.values() if self.declarations.registry else ()
        texts = (*defaults, *self.playbooks.templates.values())
        reads = (read.names for compiler in self.compilers.values() for read in compiler.reads)
        mentions = (compiler.mentions for compiler in self.compilers.values())
        return set[str]().union(*reads, *mentions, *(words_in_tags(text.source) for text in texts))

    # The methods of the protocol GraphCompiler, which nodes call.

    def report(self, severity: Severity, node_id: str, field: str, message: str) -> None:
        self.compilation.report(severity, node_id, f"{self.source.path}{field}", message)

    def hint(self, name: str, known: Collection[str]) -> str:
        return self.compilation.hint(name, known)

    def body(self, name: str) -> Template:
        assert self.declarations.registry
        self.graph.file_sources.add(name)
        return self.declarations.registry.texts[name]

    def stage(self, name: str, compiler: NodeCompiler) -> RegisteredStage | None:
        registered = self.compilation.registered
        self.compilation.stages.add(name)
        if self.policy.stages is not None and name not in self.policy.stages:
            compiler.error("stage", f"the policy does not allow the stage {shorten(name)!r}")
        if name in BUILTIN:
            return None
        if registered is None:
            compiler.warn(
                "stage", f"{shorten(name)!r} is not built in, so it must be registered{self.hint(name, BUILTIN)}"
            )
        elif name not in registered:
            hint = self.hint(name, {*BUILTIN, *registered})
            next_action = None if hint else NextAction.REGISTER_STAGE
            compiler.cannot_compile("stage", f"unknown stage {shorten(name)!r}{hint}", next_action)
        return (registered or {}).get(name)

    def call(self, id: str, inputs: Iterable[str], compiler: NodeCompiler) -> Graph | None:
        children = self.declarations.callable.children if self.declarations.callable else {}
        if id == self.compilation.root_entry:
            compiler.error(
                "subpipeline_id", f"{shorten(id)!r} is the id of the root graph's first node; rename one of them"
            )
        if id not in children:
            problem = f"{shorten(id)!r} is not in `subpipelines`{self.hint(id, children)}"
            compiler.cannot_compile("subpipeline_id", problem)
        if (source := children.get(id)) is None:
            return None
        callee = self._builder_of(source, self.declarations)
        for name in inputs:
            if (accepted := callee.graph.inputs) is None:
                callee.inputs.add(name)
            elif name not in accepted:
                compiler.error(f"inputs.{name}", f"the child has no input {shorten(name)!r}{self.hint(name, accepted)}")
        self.callees[callee] = None
        return callee.graph

    def region(self, owner: str, first: str) -> frozenset[str]:
        after = self.nodes[owner].next
        return self.topology.region(owner, first, after if after in self.nodes else None)

    def sources(self, id: str) -> Iterable[str]:
        return self.topology.sources[id]

    def written(self, ids: Collection[str]) -> set[str]:
        self.compilation.work.spend(sum(len(self.compilers[id].writes) for id in ids))
        return set(ids).union(*(self.compilers[id].writes for id in ids))

    def is_read(self, name: str) -> bool:
        return name in self.read_names
