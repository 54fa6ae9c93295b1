"""`lock`: a step that only an owner can decide, once a visit."""

from waypost.engine.graph import Next, NodeContext, NoteReader, Place, RenderedStep
from waypost.engine.waits import Decision, WaitKind
from waypost.languages.faults import Fault
from waypost.languages.values import Json
from waypost.nodes.base import Text
from waypost.nodes.compiling import NodeCompiler
from waypost.nodes.steps import StepFields, StepNode


class LockFields(StepFields, kw_only=True):
    reason: Text
    on_rejected: str | None = None


class Lock(StepNode[LockFields]):
    fields = LockFields
    wait_kind = WaitKind.LOCK
    main_edge = "unlocked"

    def compile(self, fields: LockFields, compiler: NodeCompiler) -> None:
        super().compile(fields, compiler)
        self.reason = compiler.template("reason", fields.reason, strict=False)
        self.on_rejected = self.side_edge("rejected", fields.on_rejected, compiler)

    def render(self, place: Place, variables: dict[str, Json], note: NoteReader) -> RenderedStep:
        within = place.scope(variables)
        return RenderedStep(self.reason.render(within), "An owner or an approver has decided it.", "", within.undefined)

    def resume(self, context: NodeContext) -> Next:
        decision = context.resume_value
        assert type(decision) is Decision
        comment = decision.comment
        if not decision.approved and self.on_rejected is None:
            context.restart_attempt()
            raise Fault("LockRejectedError", f"{self.id}: the lock was refused{': ' if comment else ''}{comment}")
        resolution = "unlocked" if decision.approved else "rejected"
        result = {"lockResolution": resolution, "lockId": decision.step_id, "comment": comment}
        context.write(self.entry(context, result))
        return self.next if decision.approved else self.on_rejected
