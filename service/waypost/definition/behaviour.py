"""What each type of node reads, what it writes on each of its edges, and how it chooses among them.

Only validation asks, so none of this is worked out when a stored version is loaded.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from waypost.definition.branching import Alternatives, Conditions
from waypost.definition.graphs import GraphBuilder
from waypost.definition.uses import (
    Guard,
    Need,
    Use,
    VariablePath,
    cel_uses,
    context_paths,
    statement_paths,
    template_uses,
)
from waypost.definition.value_shapes import SchemaShape, Shape, record
from waypost.languages.cel import Expression
from waypost.languages.faults import Fault, SourceError
from waypost.languages.paths import MISSING, Path
from waypost.languages.templates import Template
from waypost.languages.values import Json, parse
from waypost.nodes.agent_directive import AgentDirective
from waypost.nodes.base import WorkflowNode
from waypost.nodes.compiling import Read
from waypost.nodes.condition import CelCondition
from waypost.nodes.entry import Entry
from waypost.nodes.lock import Lock
from waypost.nodes.map import Map
from waypost.nodes.materialize import Materialize
from waypost.nodes.moira.condition import StructuredCondition
from waypost.nodes.moira.expression import Expression as ExpressionNode
from waypost.nodes.moira.start import Start
from waypost.nodes.moira.telegram import TelegramNotification
from waypost.nodes.notes import ReadNote, UpsertNote, WriteNote
from waypost.nodes.notification import UserNotification
from waypost.nodes.stage import Stage
from waypost.nodes.steps import StepNode
from waypost.nodes.subpipeline import Subpipeline
from waypost.nodes.switch import Switch
from waypost.nodes.try_ import Try
from waypost.nodes.wait import WaitForSignal
from waypost.nodes.workspace import Workspace

_ASSIGNMENT = re.compile(r"\s*(\w+)\s*=(.*)", re.DOTALL)
_COUNTING = re.compile(r"\s*(?:vars\.)?(\w+)\s*([+-])\s*([0-9]{1,9})\s*")
_ERROR_FIELDS = ("error", "expressionFailed", "failedIndex", "expressionError", "failedExpression")


class Write(Struct, frozen=True):
    """What a variable, or a field of a node's entry, is given. By default that is any value."""

    values: Sequence[Json] | None = None
    """All that it may be. MISSING removes it."""
    step: float = 0
    """It counts on from its old value by so much."""
    optional: bool = False
    """It may be left as it was, or, if it is `replaced`, be left with no value."""
    replaced: bool = False
    nullable: bool = False
    """It is null unless somebody gives it a value."""
    source: VariablePath | None = None
    """The field of the node's answer that it is a copy of."""


ANY = Write()
_UNKNOWN = Write([])
"""No test of it holds, so no path that depends on it is reported."""
Writes: TypeAlias = dict[VariablePath, Write]


class Choice(NamedTuple):
    field: str
    target: str | None
    taken: Alternatives
    not_taken: Alternatives


def _choice(field: str, target: str | None, alternatives: Callable[[bool], Alternatives]) -> Choice:
    return Choice(field, target, alternatives(True), alternatives(False))


class Exit(NamedTuple):
    label: str
    target: str
    writes: Writes


class Behaviour:
    def __init__(self, builder: GraphBuilder, id: str, conditions: Conditions) -> None:
        self._builder, self.conditions = builder, conditions
        self.node: WorkflowNode[Any] = builder.nodes[id]
        self.compiler, self._fields = builder.compilers[id], builder.fields[id]
        self.is_sound = id not in builder.unsound
        """Of a node with an error, only its templates and a plain way on are trusted."""
        schema = self.node.schema if self.is_sound and isinstance(self.node, AgentDirective | WaitForSignal) else None
        self.answer = SchemaShape([schema.plain.root], schema.plain.definitions) if schema else None
        self._bare_fields = schema.fields if schema else frozenset()

    # What it reads.

    @cached_property
    def uses(self) -> list[tuple[Read, Use]]:
        reads = (it for it in self._reads() if self.is_sound or isinstance(it.source, Template))
        return [(read, use) for read in reads for use in self._uses_of(read)]

    def _reads(self) -> Iterator[Read]:
        yield from self.compiler.reads
        for number, file in enumerate(self._fields.files if isinstance(self.node, Materialize) else ()):
            registry = self._builder.declarations.registry
            if registry and (body := registry.texts.get(file.variable)):
                yield Read(f"files[{number}].from", body.names, body.printed, source=body)

    def _uses_of(self, read: Read) -> Iterator[Use]:
        if isinstance(read.source, Template):
            for use in self._template_uses(read.source):
                yield use
                if len(use.path) == 1 and (fragment := self._fragment(str(use.path[0]))):
                    yield from self._template_uses(fragment, None if use.need is Need.NONE else use.guards)
        elif isinstance(read.source, Expression):
            yield from self._cel_uses(read.source)
        elif isinstance(read.source, Path):
            yield Use((read.source.head, *read.source.steps), Need.PRESENT if read.needed else Need.TOLERANT)
        elif read.may_be_input:
            yield from (Use((name,), Need.PRESENT if name in self._required else Need.TOLERANT) for name in read.names)
        elif read.field in self._statements:
            yield from (Use((name,), Need.NOT_NULL) for name in sorted(read.needed))
            yield from (Use(self._resolve(it), Need.NONE) for it in statement_paths(self._statements[read.field]))
        elif read.field in self._cases:
            for path in map(self._resolve, context_paths(self._cases[read.field])):
                yield Use(path, Need.TOLERANT if path[0] in read.needed else Need.NONE)
        else:
            yield from (Use((name,), Need.TOLERANT) for name in sorted(read.needed))

    def _cel_uses(self, expression: Expression) -> Iterator[Use]:
        for use in cel_uses(expression.source) if expression.variables else ():
            # An entry node's expressions see each other, and run only for what the input lacks.
            yield Use(use.path, Need.NONE) if isinstance(self.node, Entry) else use
        for use in cel_uses(expression.source, "output") if isinstance(self.node, AgentDirective) else ():
            yield Use((self.node.id, *use.path), Need.NONE)

    def _template_uses(self, template: Template, guards: tuple[Guard, ...] | None = ()) -> Iterable[Use]:
        uses = list(template_uses(template.parts, guards))
        self._builder.compilation.path_work.spend(len(template.parts) + len(uses))
        return dict.fromkeys(uses)

    def _fragment(self, name: str) -> Template | None:
        registry, builder = self._builder.declarations.registry, self._builder
        return registry.texts.get(name) if registry and name not in builder.writers else None

    def _resolve(self, path: VariablePath) -> VariablePath:
        """A step's statements and cases read the fields of its answer by their bare names."""
        is_field = path[0] in self._bare_fields and path[0] not in self.compiler.writes
        return (self.node.id, *path) if is_field else path

    @cached_property
    def _required(self) -> set[str]:
        """The variables that it passes on, and that the receiver cannot do without."""
        node = self.node
        if isinstance(node, Stage):
            known = node.contract.arguments
            return {variable for name, variable in node.copied if name in known and known[name].required}
        if isinstance(node, Subpipeline) and node.callee:
            required = set(node.callee.required)
            return {variable for name, variable in node.inputs if name in required}
        return set()

    @cached_property
    def _statements(self) -> dict[str, str]:
        return {f"expressions[{n}]": source for n, source in enumerate(getattr(self._fields, "expressions", ()))}

    @cached_property
    def _cases(self) -> dict[str, Json]:
        if not isinstance(self.node, AgentDirective | StructuredCondition):
            return {}
        cases = {f"cases[{number}]": case.when for number, case in enumerate(self._fields.cases)}
        lone = None if cases else getattr(self._fields, "condition", None)
        return cases if lone is None else {"condition": lone}

    # Where it leads.

    @cached_property
    def choices(self) -> list[Choice]:
        """In the order in which they are tried, once the node has written."""
        node, cel, structured = self.node, self.conditions.cel, self.conditions.structured
        if not self.is_sound:
            return []
        if isinstance(node, CelCondition):
            return [_choice("condition", self._fields.then, partial(cel, node.condition.source))]
        if isinstance(node, Switch):
            return [_choice(f"cases[{n}].when", to, partial(cel, it.source)) for n, (it, to) in enumerate(node.cases)]
        if isinstance(node, AgentDirective | StructuredCondition):
            compiled = {read.field for read in self.compiler.reads}
            outputs, edges = [case.output for case in self._fields.cases] or ["true"], self._fields.connections
            return [
                _choice(field, edges.get(output) or None, partial(structured, when, resolve=self._resolve))
                for (field, when), output in zip(self._cases.items(), outputs, strict=False)
                if field in compiled
            ]
        return []

    @property
    def otherwise(self) -> str | None:
        return self._fields.otherwise or None if isinstance(self.node, CelCondition) else self.node.next

    @property
    def goes_on(self) -> bool:
        if self.is_sound:
            return not (self.node.closes_graph or self._builtin == "FailStage")
        is_plain = isinstance(self.node, StepNode | WaitForSignal | Stage) and not getattr(self._fields, "cases", ())
        return is_plain and bool(self.node.next) and self._builtin != "FailStage"

    @property
    def _builtin(self) -> str:
        return self.node.contract.name if isinstance(self.node, Stage) and self.node.builtin else ""

    def exits(self) -> Iterator[Exit]:
        """The edges that it takes in place of its own work."""
        node = self.node
        if node.on_error:
            unanswered = Write([MISSING], optional=True, replaced=not self._builder.graph.lenient)
            fields: Writes = {(node.id, name): unanswered for name in self._bare_fields if name not in _ERROR_FIELDS}
            yield Exit("error", node.on_error, {(node.id,): ANY} | fields)
        if isinstance(node, StepNode | WaitForSignal) and node.timeout and node.on_timeout:
            yield Exit("timeout", node.on_timeout, {})
        if isinstance(node, Lock) and node.on_rejected:
            yield Exit("rejected", node.on_rejected, self.writes)

    def may_raise(self, names: Sequence[str]) -> bool:
        """Whether a sound run may see one of these errors leave the node."""
        node = self.node
        if node.on_error:
            return False
        if node.inner or node.callee or node.called_workflow or (isinstance(node, Stage) and not node.builtin):
            return True
        errors = {
            "RuntimeError": self._builtin == "FailStage",
            "AssertionError": self._builtin == "AssertStage",
            "TimeoutError": isinstance(node, StepNode) and node.timeout and not node.on_timeout,
            "AgentLostError": isinstance(node, StepNode) and node.queue,
            "LockRejectedError": isinstance(node, Lock) and not node.on_rejected,
        }
        return any(possible and Fault(name, "").matches(names) for name, possible in errors.items())

    @property
    def may_wait(self) -> bool:
        """Whether a run can be cancelled here, or fail."""
        return bool(self.node.wait_kind and self._builtin in ("", "SleepStage")) or self.may_raise(["*"])

    # What it writes.

    @cached_property
    def writes(self) -> Writes:
        """What it has written when it goes on."""
        node, names = self.node, self.compiler.writes
        if not self.is_sound:
            return {(name,): _UNKNOWN for name in (*self._builder.unsound[node.id], node.id, *names)}
        if isinstance(node, Map | Try):  # What else they bind is for their bodies and handlers.
            names = {*(node.collect.values() if isinstance(node, Map) else ()), *(name for _, name in node.expose)}
        writes: Writes = {(name,): ANY for name in names}
        if self.entry is not None:
            writes[node.id,] = ANY
        writes |= self._answered()
        for name, write in self._computed():
            writes[name,] = write
        return writes | {(name,): ANY for _, name in node.expose}

    def _answered(self) -> Writes:
        node, writes = self.node, Writes()
        if not (self.answer and isinstance(node, AgentDirective | WaitForSignal)):
            return writes
        replaced, required = not self._builder.graph.lenient, self.answer.required
        copies = node.copied if isinstance(node, AgentDirective) else [it[:2] for it in node.outputs.pairs if it[1]]
        for field in self._bare_fields if isinstance(node, AgentDirective) else ():
            values = self.answer.values_of(field)
            writes[node.id, field] = Write(values, optional=field not in required, replaced=replaced)
        for name, field in copies:
            values = self.answer.values_of(field)
            writes[name,] = Write(values, optional=field not in required, source=(node.id, field))
        return writes

    def _computed(self) -> Iterator[tuple[str, Write]]:
        node, builder = self.node, self._builder
        if isinstance(node, Start):
            yield from ((name, Write([value])) for name, value in node.initial.items() if name not in builder.inputs)
        elif isinstance(node, Entry):
            for name, value, expression in node.defaults:
                if not (expression or name in builder.inputs or name in builder.graph.defaults):
                    yield name, Write([value])
        elif isinstance(node, Stage):
            yield from self._staged(node)
        for name, _, expression in node.outputs.pairs if isinstance(node, Stage | AgentDirective) else ():
            if expression:
                yield name, _assigned(name, expression.source)
        assigned = set()
        for source in self._statements.values():
            if match := _ASSIGNMENT.fullmatch(source):
                yield match[1], ANY if match[1] in assigned else _assigned(match[1], match[2])
                assigned.add(match[1])
        for name in node.consume if isinstance(node, Stage) else ():
            yield name, Write([MISSING], replaced=True)

    def _staged(self, node: Stage) -> Iterator[tuple[str, Write]]:
        computed, copied = dict(node.computed), dict(node.copied)
        for name, field, _ in node.outputs.pairs:
            if field and self._builtin == "SetValueStage" and "value" not in copied:
                expression = computed.get("value")
                yield name, _assigned(name, expression.source) if expression else Write([node.literals.get("value")])
            elif field and self._builtin == "IncrementStage" and copied == {"current": name} and not computed:
                step = node.literals.get("delta", 1)
                yield name, Write(step=step) if type(step) is int else ANY

    @cached_property
    def entry(self) -> Shape | None:
        """The shape of the variable that has the node's id, if it writes one when all goes well."""
        match node := self.node:
            case _ if not self.is_sound:
                return None
            case AgentDirective():
                return self.answer
            case Lock():
                return record("lockResolution", "lockId", "comment")
            case WaitForSignal() if len(node.signals) > 1:
                return record("name", "payload")
            case Start() if node.initial:
                return record(*node.initial)
            case ExpressionNode():
                return record(*self.compiler.writes)
            case StructuredCondition():
                return record("conditionResult", "output", "matchedCase")
            case ReadNote():
                return record(node.output)
            case WriteNote():
                return record("writeNoteResults")
            case UpsertNote():
                return record(*node.outputs)
            case UserNotification():
                return record("userNotificationStatus", "channels")
            case TelegramNotification():
                return record("telegramNotificationSent", "notificationTimestamp")
            case Workspace():
                return record("root", "image")
            case Try() if node.cleanup:
                return record("cause", "error", "message")
        return None

    @property
    def error_fields(self) -> Sequence[str]:
        """What its error edge adds to its entry."""
        if isinstance(self.node, ReadNote | WriteNote | UpsertNote):
            return [self.node.error_field] if self.node.on_error else ()
        return _ERROR_FIELDS if self.node.on_error else ()


def behaviours_of(builder: GraphBuilder) -> dict[str, Behaviour]:
    defaults = builder.graph.defaults
    constants = {name: defaults[name] for name in defaults.keys() - builder.writers.keys() - builder.inputs}
    return {id: Behaviour(builder, id, Conditions(constants, builder.graph.lenient)) for id in builder.nodes}


def _assigned(name: str, source: str) -> Write:
    """What CEL or a statement gives a variable, where that is a literal or a count."""
    if (match := _COUNTING.fullmatch(source)) and match[1] == name:
        return Write(step=int(match[2] + match[3]))
    try:
        return Write([parse(source.replace("'", '"'))])
    except SourceError:
        return ANY
