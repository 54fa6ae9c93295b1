"""Compiles a whole document: its root, and each child once for every set of declarations that it inherits."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import NamedTuple

import msgspec

from waypost.definition import review, shapes
from waypost.definition.calls import Interface
from waypost.definition.compilation import Compilation
from waypost.definition.declarations import Inputs, Lint, Registry, TypedVariables
from waypost.definition.graphs import Declarations, GraphBuilder, Source, under
from waypost.definition.issues import Issues, TooManyErrors
from waypost.definition.policy import parse_policy
from waypost.definition.report import Report
from waypost.definition.shapes import GraphFields
from waypost.engine.graph import Node, Workflow
from waypost.engine.policy import Policy
from waypost.languages.faults import SourceError, shorten
from waypost.languages.types import Types
from waypost.languages.values import MIB, Json, encode, parse
from waypost.materialize.stored import Sources
from waypost.stages.registered import RegisteredStage

MAX_DEFINITION_BYTES = 16 * MIB
MAX_NODES = 10_000
SCHEMA_VERSION = 1
_FOUNDATIONS = ("nodes", "entry", "inputs", "requiredInputs", "subpipelines", "types", "variable")
"""With a fault in the shape of one of these keys, what the checks said of the nodes would not be true."""


class Compiled(NamedTuple):
    workflow: Workflow
    interface: Interface


def compile_workflow(
    text: str,
    policy_text: str = "",
    stages: Mapping[str, RegisteredStage] | None = None,
    ceiling: Policy | None = None,
    sources: Sources | None = None,
) -> Report:
    """Compile and lint a definition. With `stages` None, the user's are not known, so an unknown one is a warning."""
    issues = Issues()
    policy = Policy()
    try:
        policy = parse_policy(policy_text)
    except SourceError as problem:
        issues.add("error", "", "policy", str(problem))
    if ceiling and _asks_for_more(msgspec.to_builtins(policy), msgspec.to_builtins(policy.within(ceiling))):
        issues.add("warning", "", "policy", "it is wider than the operator's ceiling, which applies instead")
    try:
        if (size := len(text.encode())) > MAX_DEFINITION_BYTES:
            raise SourceError(f"the definition has {size} bytes, and the limit is 16 MiB")
        compiled = _compile(text, Compilation(issues, policy.within(ceiling) if ceiling else policy, stages, sources))
    except SourceError as problem:
        with suppress(TooManyErrors):
            issues.add("error", "", "", str(problem))
        return Report(issues.listed())
    except TooManyErrors:
        return Report(issues.listed())
    if compiled is None or issues.errors:
        return Report(issues.listed())
    compiled.workflow.policy = policy
    return Report(issues.listed(), *compiled)


def load_workflow(
    text: str,
    policy_text: str = "",
    stages: Mapping[str, RegisteredStage] | None = None,
    sources: Sources | None = None,
) -> Workflow:
    """Compile a stored version without linting it, so that a stricter check or a lower ceiling never strands its
    executions. Raises SourceError if a part of it cannot be compiled at all."""
    return load(text, policy_text, stages, sources).workflow


def load(
    text: str, policy_text: str, stages: Mapping[str, RegisteredStage] | None, sources: Sources | None
) -> Compiled:
    """As `load_workflow`, with the interface."""
    compiled = _compile(text, Compilation(None, parse_policy(policy_text), stages, sources))
    assert compiled
    return compiled


def _compile(text: str, compilation: Compilation) -> Compiled | None:
    if not isinstance(document := parse(text), dict):
        raise SourceError("a definition is a JSON object with `nodes`")
    if compiled := _DocumentCompiler(compilation).compile(document):
        workflow = compiled.workflow
        workflow.size, workflow.digest = len(text.encode()), sha256(encode(document)).digest()
        if sources := compilation.sources:
            workflow.size += sum(map(len, sources.texts.values())) + sum(
                len(it.path) + 64 for it in sources.manifest.files
            )
    return compiled


def _asks_for_more(asked: Json, granted: Json) -> bool:
    if isinstance(asked, dict):
        return any(_asks_for_more(value, granted[key]) for key, value in asked.items())
    return asked is not None and (set(asked) != set(granted) if isinstance(asked, list) else asked != granted)


class _DocumentCompiler:
    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation
        self._sources: list[Source] = []
        self._nodes = 0
        self._repeated_bytes = 0
        self._builders: dict[tuple[Source, Declarations], GraphBuilder] = {}
        self._compiled: set[Source] = set()
        self._pending: deque[GraphBuilder] = deque()
        self._named: dict[Source, Types] = {}
        self._typed: dict[tuple[Source, Types], TypedVariables] = {}
        self._registries: dict[Source, Registry] = {}

    def compile(self, document: dict[str, Json]) -> Compiled | None:
        if (source := self._read("", "", document)) is None:
            return None
        compilation, fields = self._compilation, source.fields
        compilation.document_id, compilation.default_queue = fields.id or "", fields.queue or ""
        compilation.root_entry = fields.entry or next((it.id for kind, it in source.nodes if kind.opens_graph), None)
        nothing = Types({})
        root = self.builder(
            source, Declarations(nothing, TypedVariables({}, nothing, self._error(source.path)), None, None)
        )
        while self._pending:
            self._pending.popleft().build()
        builders = list(self._builders.values())
        for builder in builders:
            builder.link()
        if compilation.lints:
            review.check_document(builders, self._sources)
        description = (fields.metadata or {}).get("description")
        nodes = [node for builder in builders for node in builder.nodes.values()]
        listeners: dict[str, list[Node]] = {}
        for node in nodes:
            for name in node.signals:
                listeners.setdefault(name, []).append(node)
        workflow = Workflow(
            root.graph,
            [builder.graph for builder in builders],
            compilation.policy,
            compilation.document_id,
            shorten(description, 2000) if isinstance(description, str) else "",
            frozenset(compilation.stages),
            frozenset(node.type for node in nodes),
            any(builder.whole and builder.pipeline_cycle for builder in builders),
            listeners,
            frozenset(node.called_workflow for node in nodes if node.called_workflow),
        )
        return Compiled(workflow, Interface(root))

    def builder(self, source: Source, outer: Declarations) -> GraphBuilder:
        declarations = self._declarations(source, outer)
        if (source, declarations) not in self._builders:
            if source in self._compiled and self._compilation.lints:
                self._repeated_bytes += len(encode(source.fields.nodes))
                if self._repeated_bytes > 2 * MIB:
                    raise SourceError("children are called with too many different sets of inherited declarations")
            self._compiled.add(source)
            self._compilation.work.spend(
                len(declarations.typed.types) + (len(declarations.registry.entries) if declarations.registry else 0)
            )
            self._builders[source, declarations] = GraphBuilder(self._compilation, source, declarations, self.builder)
            self._pending.append(self._builders[source, declarations])
        return self._builders[source, declarations]

    def _error(self, path: str) -> shapes.Complain:
        return under(path, partial(self._compilation.cannot_compile, ""))

    def _lint(self, path: str) -> Lint:
        return lambda severity, field, message: self._compilation.report(severity, "", f"{path}{field}", message)

    def _read(self, name: str, path: str, raw: dict[str, Json]) -> Source | None:
        """Check the shape of a graph and of all below it. JSON's limit on nesting bounds the recursion."""
        error = self._error(path)
        fields, faulty = shapes.salvage(GraphFields, raw, error)
        if fields is None or any(field.startswith(_FOUNDATIONS) for field in faulty):
            return None
        self._nodes += len(fields.nodes)
        if self._nodes > MAX_NODES and self._compilation.lints:
            raise SourceError(f"the definition has more than the limit of {MAX_NODES:,} nodes")
        version = (fields.metadata or {}).get("schemaVersion", 0)
        if type(version) is not int or not 0 <= version <= SCHEMA_VERSION:
            error("metadata.schemaVersion", f"version {shorten(str(version))} is not supported; 0 and 1 are")
        source = Source(name, path, fields)
        source.inputs = None if fields.inputs is None else Inputs(fields.inputs, error, self._lint(path))
        source.read_nodes(self._compilation)
        if fields.inputs is not None or not all(kind.pipeline for kind, _ in source.nodes):
            self._compilation.is_stageflow_file = False
        self._sources.append(source)
        for id, child in (fields.subpipelines or {}).items():
            source.children[id] = self._read(id, f"{path}subpipelines.{shorten(id)}.", child)
        return source

    def _declarations(self, source: Source, outer: Declarations) -> Declarations:
        fields, error = source.fields, self._error(source.path)
        named, typed, registry, callable = outer
        if fields.types is not None:
            if source not in self._named:
                self._named[source] = Types(fields.types)
                for name, problem in self._named[source].problems:
                    error(f"types.{shorten(name)}", problem)
            named = self._named[source]
        if fields.types is not None or fields.variables is not None:
            if (source, named) not in self._typed:
                self._typed[source, named] = TypedVariables(fields.variables or {}, named, error)
            typed = self._typed[source, named]
        if fields.variableRegistry is not None:
            if source not in self._registries:
                self._registries[source] = Registry(
                    source.path, fields.variableRegistry, error, self._lint(source.path)
                )
            registry = self._registries[source]
        return Declarations(named, typed, registry, callable if fields.subpipelines is None else source)
