"""`wait`: holds its branch until a signal comes from outside, or its time runs out."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from msgspec import Meta

from waypost.engine.graph import Next, NodeContext, NoteReader, Place, RenderedStep
from waypost.engine.progress import Progress
from waypost.engine.waits import Answer, Wait, WaitKind
from waypost.languages.faults import Fault, shorten
from waypost.languages.schemas import compile_answer_schema
from waypost.languages.values import Json
from waypost.nodes.base import MAX_SCHEMA_BYTES, PLAIN_NAME, PLAIN_NAME_RULE, Onward, WorkflowNode
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.outputs import Outputs, OutputsField
from waypost.nodes.timeouts import Timeout, TimeoutField


class WaitFields(Onward, kw_only=True):
    input: str | Annotated[list[str], Meta(min_length=1, max_length=32)]
    inputSchema: dict[str, Json] | None = None
    outputs: OutputsField = {}
    timeout: TimeoutField | None = None
    on_timeout: str | None = None


class WaitForSignal(WorkflowNode[WaitFields]):
    fields = WaitFields
    pipeline = True
    wait_kind = WaitKind.SIGNAL

    def compile(self, fields: WaitFields, compiler: NodeCompiler) -> None:
        self.signals = tuple(dict.fromkeys([fields.input] if isinstance(fields.input, str) else fields.input))
        for name in self.signals:
            if not PLAIN_NAME.fullmatch(name):
                compiler.error("input", f"{shorten(name)!r} is no name for a signal: that is {PLAIN_NAME_RULE}")
        compile_schema = partial(compile_answer_schema, registry={})
        self.schema = (
            compiler.compile("inputSchema", compile_schema, fields.inputSchema) if fields.inputSchema else None
        )
        if self.schema and len(self.schema.shown.encode()) > MAX_SCHEMA_BYTES:
            compiler.error("inputSchema", "it passes the limit of 512 KiB")
        self.outputs = Outputs(fields.outputs, self.schema.fields or None if self.schema else None, compiler)
        self.timeout = None if fields.timeout is None else Timeout("timeout", fields.timeout, compiler)
        self.on_timeout = self.side_edge("timeout", fields.on_timeout, compiler)
        if bool(self.timeout) != bool(self.on_timeout):
            compiler.error("on_timeout" if self.timeout else "timeout", "`timeout` and `on_timeout` go together")

    def run(self, context: NodeContext) -> Next:
        due = context.now() + self.timeout.seconds(context) if self.timeout else 0
        deadline = datetime.fromtimestamp(due, UTC).isoformat() if due else None
        return context.await_signal(due, {"input": self._input, "deadline": deadline})

    def render(self, place: Place, variables: dict[str, Json], note: NoteReader) -> RenderedStep:
        text = f"It waits for the signal {' or '.join(map(repr, self.signals))}."
        return RenderedStep(text, "", self.schema.shown if self.schema else "")

    def payload_problem(self, payload: Json) -> str:
        if self.schema:
            details = "; ".join(f"{it.path}: {it.message}" for it in self.schema.violations(payload)[:5])
            return details and f"the payload does not fit the inputSchema of '{self.id}': {details}"
        # Several names may well have different fields.
        needed = [field for _, field, _ in self.outputs.pairs if field] if len(self.signals) == 1 else []
        lacking = next((field for field in needed if field not in payload), None)
        return f"the payload lacks the field {lacking!r}, which '{self.id}' maps" if lacking else ""

    def resume(self, context: NodeContext) -> Next:
        answer = context.resume_value
        assert type(answer) is Answer
        name, payload = answer.value["name"], answer.value["payload"]
        try:
            writes = self.outputs.resolve(payload, context.variables, needs_all=False)
            context.write((self.entry(context, answer.value) if len(self.signals) > 1 else {}) | writes)
        except Fault:
            context.restart_attempt()
            raise
        context.emit("wait_completed", {"input": name})
        return self.next

    def expire(self, context: NodeContext) -> Next:
        context.emit("wait_timed_out", {"input": self._input})
        return self.on_timeout

    def migrate(self, wait: Wait | None, progress: Progress | None, results: dict[str, Json]) -> None:
        if wait and self.timeout is None:
            wait.due = 0

    @property
    def _input(self) -> Json:
        return self.signals[0] if len(self.signals) == 1 else self.signals
