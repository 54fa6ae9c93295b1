"""What a node is given while it is compiled: its graph's declarations, and the means to report what is wrong."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal, Protocol, TypeVar

from msgspec import Struct

from waypost.engine.graph import Graph
from waypost.engine.policy import Policy
from waypost.errors import NextAction
from waypost.languages.cel import Expression, compile_cel
from waypost.languages.faults import SourceError, shorten
from waypost.languages.paths import Path
from waypost.languages.templates import Template, compile_template
from waypost.languages.types import Type
from waypost.languages.values import Json
from waypost.materialize.stored import Sources
from waypost.nodes.moira.tools import lacking_tools
from waypost.nodes.playbooks import Playbooks
from waypost.stages.registered import RegisteredStage

Severity = Literal["error", "warning"]
_Source = TypeVar("_Source")
_Compiled = TypeVar("_Compiled")

_MAX_PLAYBOOK_CHECKS = 50
_TAG, _WORD = re.compile(r"\{\{([^{}]*)"), re.compile(r"[\w-]+")
_FIELD_END = re.compile(r"[.\[]|\Z")
_NO_FIELDS = frozenset[str]()
_DEPENDENT = {"inputSchema": "outputs", "condition": "cases", "connections": "cases", "finally": "except"}
"""The field that is checked against each of these."""


def _enclosing(field: str) -> list[str]:
    """A field's path, and those of the fields that hold it."""
    return [field[: end.start()] for end in _FIELD_END.finditer(field, 0, 500)]


def words_in_tags(text: str) -> set[str]:
    return {word for tag in _TAG.findall(text) for word in _WORD.findall(tag)}


class Read(Struct):
    """Names that one field reads."""

    field: str
    names: frozenset[str]
    needed: frozenset[str]
    """Those of them that should have a value by then."""
    strict: bool = True
    """In a graph with its own registry, an undeclared name is an error."""
    may_be_input: bool = False
    """In a root graph that declares neither a registry nor its inputs, any name is taken for Start's input."""
    source: Template | Expression | Path | None = None
    """What reads them, for the checks that look at fields and guards."""


class GraphCompiler(Protocol):
    """The graph that is being compiled."""

    graph: Graph
    registry: Mapping[str, Json]
    types: Mapping[str, Type]
    policy: Policy
    document_id: str
    default_queue: str
    is_stageflow_file: bool
    sources_put: Sources | None
    playbooks: Playbooks

    def report(self, severity: Severity, node_id: str, field: str, message: str) -> None: ...

    def cannot_compile(self, node_id: str, field: str, message: str, next_action: NextAction | None = None) -> None: ...

    def hint(self, name: str, known: Collection[str]) -> str:
        """A suggestion, for as long as suggestions stay cheap."""

    def body(self, name: str) -> Template:
        """The compiled default of a string entry of the registry."""

    def stage(self, name: str, compiler: "NodeCompiler") -> RegisteredStage | None:
        """Note the use of a stage, and report it if it is unknown or forbidden. None for a built-in one."""

    def call(self, id: str, inputs: Iterable[str], compiler: "NodeCompiler") -> Graph | None:
        """The child graph that a `subpipeline_id` means here. It may not be compiled yet."""

    def region(self, owner: str, first: str) -> frozenset[str]:
        """The nodes reachable from `first`, less the owner and all that follows it. Only for `link`."""

    def sources(self, id: str) -> Iterable[str]:
        """The nodes that have an edge to this one. Only for `link`."""

    def written(self, ids: Collection[str]) -> set[str]:
        """The names that these nodes may write. Only for `link`."""

    def is_read(self, name: str) -> bool:
        """Whether some text of the graph mentions the name. Only for `link`."""


class NodeCompiler:
    def __init__(self, parent: GraphCompiler, node_id: str, faulty: Collection[str] = ()) -> None:
        """The `faulty` fields have been reported for their shape, and hold stand-ins."""
        self._faulty = self._around_faulty = _NO_FIELDS
        if faulty:
            self._faulty = frozenset({*faulty, *(_DEPENDENT.get(it, it) for it in faulty)})
            self._around_faulty = frozenset(outer for it in faulty for outer in _enclosing(it))
        self.parent = parent
        self.node_id = node_id
        self.reads: list[Read] = []
        self.writes: set[str] = set()
        self.bound: set[str] = set()
        self.mentions: set[str] = set()
        """Every name that it might read, which is more than `reads` can be sure of."""
        self.open_edges: list[str] = []
        """Edges that were left out, and may be only inside a region or a branch."""
        self.ends_path = False
        self.renders_playbooks = False
        """Whether the templates that it compiles from now on do."""

    def error(self, field: str, message: str) -> None:
        if not self._follows_from_fault(field):
            self.parent.report("error", self.node_id, field, message)

    def cannot_compile(self, field: str, message: str, next_action: NextAction | None = None) -> None:
        """The node goes on with a placeholder for what does not compile, so this is graver than its other errors."""
        if not self._follows_from_fault(field):
            self.parent.cannot_compile(self.node_id, field, message, next_action)

    def warn(self, field: str, message: str) -> None:
        if not self._faulty:
            self.parent.report("warning", self.node_id, field, message)

    def _follows_from_fault(self, field: str) -> bool:
        return field in self._around_faulty or not self._faulty.isdisjoint(_enclosing(field))

    def binds(self, field: str, names: Iterable[str], *, identifiers: bool = False) -> None:
        """The node writes these names, and that declares them."""
        for name in names:
            if identifiers and not name.isidentifier():
                self.error(field, f"{shorten(name)!r} is not a variable name: use letters, digits and '_'")
            self.bound.add(name)
            self.writes.add(name)

    def compile(self, field: str, translate: Callable[[_Source], _Compiled], source: _Source) -> _Compiled | None:
        try:
            return translate(source)
        except SourceError as error:
            self.cannot_compile(field, str(error))
            return None

    def copies(self, field: str, names: Iterable[str], source: Expression | None = None) -> None:
        """The node reads these variables as a pipeline node does, with no need to declare them."""
        self.reads.append(Read(field, frozenset(names), frozenset(), strict=False, may_be_input=True, source=source))

    def cel(self, field: str, source: str, *bound: str) -> Expression:
        """`bound` names what the expression sees besides `vars`."""
        expression = self.compile(field, compile_cel, source) or compile_cel("false")
        for doubt in expression.doubts({"vars", *bound})[:10]:
            self.warn(field, doubt)
        self.copies(field, expression.variables, expression)
        return expression

    def condition(self, field: str, source: str) -> Expression:
        expression = self.cel(field, source)
        declared = self.parent.types.get(expression.bare_variable)
        entry = self.parent.registry.get(expression.bare_variable)
        if (
            expression.is_never_boolean
            or (declared and not declared.overlaps("bool"))
            or (entry and entry.get("type") != "boolean")
        ):
            self.warn(field, "it is no boolean, so it holds unless it is null, zero or empty: even the text 'no' holds")
        return expression

    def template(self, field: str, source: str, *, strict: bool = True, file: str = "") -> Template:
        """A tag that would be printed as text is an error. In Moira's graphs it is a warning, unless it is a broken
        block and `strict` is on. `file` is where the text is, if the field only refers to it."""
        template, where = compile_template(source), f"in {shorten(file, 200)!r}: " if file else ""
        doubt = self.warn if self.parent.graph.lenient else self.error
        for message in template.errors:
            (self.error if strict else doubt)(field, where + message)
        for message in template.warnings:
            doubt(field, where + message)
        self.mentions |= words_in_tags(source)
        if not template.constant:
            self.reads.append(Read(field, template.names, template.printed, strict, source=template))
        if self.renders_playbooks:
            self.check_playbooks(field, template)
        elif template.playbooks:
            doubt(field, "a playbook's tag is printed as text here; it works only in an agent's step and in files")
        return template

    def check_playbooks(self, field: str, template: Template, *, always: bool = True) -> None:
        """A flaw inside a playbook is a warning, as other workflows share the text. With `always` off, the template
        may not be rendered at this node."""
        playbooks = self.parent.playbooks
        for name, outside_blocks in template.playbooks.items():
            if problem := playbooks.problem(name):
                self.error(field, problem)
            elif playbooks.uses[name] < _MAX_PLAYBOOK_CHECKS:
                inner = playbooks.templates[name]
                if not playbooks.uses[name]:
                    self.warn_of_moira_tools(field, inner.source)
                    for message in [*inner.errors, *inner.warnings] if inner.source.strip() else ["it is empty"]:
                        self.warn(field, f"in {shorten(playbooks.paths[name], 200)!r}: {message}")
                playbooks.uses[name] += 1
                if always and outside_blocks and inner.names:
                    self.reads.append(Read(field, inner.names, inner.printed, strict=False, source=inner))
                self.check_playbooks(field, inner, always=always and outside_blocks)

    def fragment(self, field: str, name: str, text: str) -> None:
        """The node gives a variable this text, which is a template if the variable is a fragment."""
        fragments = self.parent.graph.fragments
        fragments.add(name, text, is_default=False)
        if name in fragments.names:
            self.check_playbooks(field, compile_template(text), always=False)

    def instruction(self, field: str, source: str) -> Template:
        """A template that an agent will follow."""
        self.warn_of_moira_tools(field, source)
        return self.template(field, source)

    def warn_of_moira_tools(self, field: str, text: str) -> None:
        for tool in lacking_tools(text):
            self.warn(field, f"it tells the agent to call Moira's tool '{tool}', which Waypost does not have")
