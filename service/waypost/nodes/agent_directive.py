"""`agent-directive`: shows an agent a task, and takes an answer that fits a schema."""

from functools import partial
from typing import ClassVar

from waypost.engine.graph import Next, NodeContext, NoteReader, Place, RenderedStep
from waypost.engine.variables import Mapped
from waypost.engine.waits import Answer, WaitKind
from waypost.languages.faults import Fault, shorten
from waypost.languages.schemas import Violation, compile_answer_schema
from waypost.languages.values import Json, equal
from waypost.nodes.attachments import Attachments, compile_attachments
from waypost.nodes.base import MAX_SCHEMA_BYTES, Text
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.moira.answer_rules import AnswerRules
from waypost.nodes.moira.directive import MoiraDirectiveFields, Routing
from waypost.nodes.moira.leniency import without_own_entry
from waypost.nodes.moira.routing import error_details
from waypost.nodes.outputs import Outputs, OutputsField
from waypost.nodes.steps import StepNode

MAX_NOTE_CHARACTERS = 500
_NO_NAMES: frozenset[str] = frozenset()


class DirectiveFields(MoiraDirectiveFields, kw_only=True):
    directive: Text
    completionCondition: str = ""
    inputSchema: dict[str, Json] | None = None
    outputs: OutputsField = {}
    attachments: Attachments = {}


class AgentDirective(StepNode[DirectiveFields]):
    fields: ClassVar[type[DirectiveFields]] = DirectiveFields
    wait_kind = WaitKind.AGENT
    tolerant = True

    def compile(self, fields: DirectiveFields, compiler: NodeCompiler) -> None:
        super().compile(fields, compiler)
        compiler.renders_playbooks = True
        self.directive = compiler.instruction("directive", fields.directive)
        self.completion = compiler.instruction("completionCondition", fields.completionCondition)
        compile_schema = partial(compile_answer_schema, registry=compiler.parent.registry)
        schema = compiler.compile("inputSchema", compile_schema, fields.inputSchema)
        self.schema = schema or compile_schema(None)
        if len(self.schema.shown.encode()) > MAX_SCHEMA_BYTES:
            compiler.error("inputSchema", "with its globals' entries it passes the limit of 512 KiB")
        for name, allowed in self.schema.contradictions:
            problem = f"{shorten(name)!r} is required, and no answer may have it, since it is no property"
            compiler.warn("inputSchema", problem + compiler.parent.hint(name, allowed))
        self.rules = AnswerRules(fields.inputSchema or {}, self.schema.shown, compiler)
        self.has_typed_globals = any(name in compiler.parent.types for name in self.schema.global_names)
        compiler.writes.update(self.schema.global_names)
        self.outputs = Outputs(fields.outputs, schema.fields if schema else None, compiler)
        self.copied = [(name, field) for name, field, expression in self.outputs.pairs if not expression]
        self.copied += [(name, name) for name in self.schema.global_names]
        compiler.parent.graph.mapped += [Mapped(self.id, field, name) for name, field in self.copied]
        self.attachments = compile_attachments(fields.attachments, compiler)
        self.routing = Routing(self, fields, self.schema.fields, compiler)

    def link(self, compiler: NodeCompiler) -> None:
        self.routing.link(compiler)
        if compiler.parent.graph.lenient:
            self.checks = without_own_entry(self.checks, self.id)

    def render(self, place: Place, variables: dict[str, Json], note: NoteReader) -> RenderedStep:
        within = place.scope(variables, note)
        texts = self.directive.render(within), self.completion.render(within)
        return RenderedStep(*texts, self.schema.shown, within.undefined)

    def violations(self, context: NodeContext, answer: Json) -> list[Violation]:
        if violations := self.schema.violations(answer) or self.rules.violations(context, answer):
            return violations
        if not (self.has_typed_globals or context.is_nearly_full):
            return []
        try:
            context.try_write(self._stored(context, answer))
        except Fault as fault:
            return [Violation("$", fault.message)]
        return []

    def resume(self, context: NodeContext) -> Next:
        assert type(context.resume_value) is Answer
        answer, values, target = context.resume_value.value, context.variables, self.next
        given = answer if type(answer) is dict else {}
        note = given.get("execution_note")
        if type(note) is str and "execution_note" in self.schema.fields and len(note) <= MAX_NOTE_CHARACTERS:
            context.set_note(note)
        writes = self._stored(context, answer)
        if self.attachments:
            writes |= context.attached
        if self.outputs.pairs:
            mapped = self.outputs.resolve(given, values, needs_all=False)  # The schema has said what may be absent.
            writes |= mapped
        outdated = self._outdated(context, given) if self.copied else _NO_NAMES
        if self.routing.is_used:
            # The keys of a record are the agent's choice, so they must not hide variables.
            fields = {name: value for name, value in given.items() if name in self.schema.fields}
            view = {name: value for name, value in values.items() if name not in outdated} if outdated else values
            assigned, target = self.routing.run(context, view | fields | writes, target)
            writes |= assigned
        context.write(writes, outdated and outdated - writes.keys())
        return target

    def _outdated(self, context: NodeContext, answer: dict[str, Json]) -> set[str]:
        """The variables that still hold a field of this node's previous answer, which this answer leaves out."""
        values = context.variables
        if context.place.graph.lenient or type(before := values.get(self.id)) is not dict:
            return set()
        return {
            name
            for name, field in self.copied
            if field in before and field not in answer and name in values and equal(values[name], before[field])
        }

    def error_writes(self, context: NodeContext, fault: Fault) -> dict[str, Json]:
        answer = context.resume_value
        if type(answer) is not Answer or type(answer.value) is not dict:
            return self.entry(context, error_details(fault))
        return self._stored(context, answer.value) | self.entry(context, error_details(fault) | answer.value)

    def _stored(self, context: NodeContext, answer: Json) -> dict[str, Json]:
        writes = self.entry(context, answer)
        if type(answer) is dict:
            for name in self.schema.global_names:
                if name in answer:
                    writes[name] = answer[name]
        return writes
