"""What the nodes that open a step share: the wait, its deadline and the `on_timeout` edge."""

from typing import Annotated, TypeVar

from msgspec import Meta

from waypost.engine.graph import Next, NodeContext, NoteReader, RenderedStep
from waypost.engine.progress import Progress
from waypost.engine.waits import Wait
from waypost.languages.faults import Fault, shorten
from waypost.languages.templates import Template
from waypost.languages.values import Json
from waypost.nodes.base import PLAIN_NAME, PLAIN_NAME_RULE, Retried, WorkflowNode, scope
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.timeouts import Timeout, TimeoutField

_NO_NAME = f"is no name for a queue: that is {PLAIN_NAME_RULE}"


class StepFields(Retried, kw_only=True):
    timeoutSeconds: TimeoutField | None = None
    on_timeout: str | None = None
    queue: str | None = None
    maxLostClaims: Annotated[int, Meta(ge=1, le=100)] = 3


_Fields = TypeVar("_Fields", bound=StepFields)


class StepNode(WorkflowNode[_Fields]):
    main_edge = "success"

    def compile(self, fields: _Fields, compiler: NodeCompiler) -> None:
        written, self.max_lost_claims = fields.timeoutSeconds, fields.maxLostClaims
        self.timeout = None if written is None else Timeout("timeoutSeconds", written, compiler)
        queue = compiler.parent.default_queue if fields.queue is None else fields.queue
        self.queue = compiler.template("queue", queue) if queue else None
        self.written_queue = queue or ""
        if self.queue and self.queue.constant and not PLAIN_NAME.fullmatch(queue):
            compiler.error("queue", f"{shorten(queue)!r} {_NO_NAME}")
        if self.timeout is None:
            self.dead_end("timeout")
            if fields.on_timeout:
                compiler.error("on_timeout", "the step has no `timeoutSeconds`, so it never times out")
        self.on_timeout = self.side_edge("timeout", fields.on_timeout, compiler)

    def present(self, context: NodeContext, note: NoteReader) -> RenderedStep:
        """The step's text on arrival, when a fault can still take the error edge."""
        return self.render(context.place, context.variables, note)

    def run(self, context: NodeContext) -> Next:
        notes: dict[str, str | None] = {}
        shown = self.present(context, lambda key: notes.setdefault(key, context.notebook().text(key)))
        if shown.undefined:
            self.check_placeholders(context, "its text", shown.undefined)
        seconds = self.timeout.seconds(context) if self.timeout else None
        return context.open_step(shown, notes, seconds, self._queue_name(context, self.queue) if self.queue else "")

    def _queue_name(self, context: NodeContext, queue: Template) -> str:
        name = queue.render(within := scope(context))
        self.require_values("its queue", within.undefined)
        if not PLAIN_NAME.fullmatch(name):
            raise Fault("TemplateError", f"{self.id}: its queue renders as {shorten(name)!r}, which {_NO_NAME}")
        return name

    def migrate(self, wait: Wait | None, progress: Progress | None, results: dict[str, Json]) -> None:
        if wait and wait.id and self.timeout is None:
            wait.due = 0

    def expire(self, context: NodeContext) -> Next:
        assert self.timeout
        context.emit("step_timed_out", {"seconds": (seconds := self.timeout.seconds(context))})
        if self.on_timeout is None:
            raise Fault("TimeoutError", f"{self.id}: the step was not answered within {seconds:g} seconds")
        return self.on_timeout
