"""What callers do to an execution. A command that raises Refusal or MissingInput has changed nothing."""

from msgspec import Raw, structs

from waypost.engine import debugger, freezing, leaving, teleports, unwinding, versions
from waypost.engine.context import context_of
from waypost.engine.delivered import note_delivery
from waypost.engine.environment import Uploaded
from waypost.engine.frames import RESUME, ROOT, WAITING, Frame
from waypost.engine.graph import RenderedStep
from waypost.engine.records import Beginning
from waypost.engine.state import Status
from waypost.engine.transition import Transition
from waypost.engine.variables import Variables
from waypost.engine.waits import TRAITS, Answer, Decision, Outcome, ResumeValue, TaskResult, Wait, WaitKind
from waypost.errors import NextAction, Reason, Refusal
from waypost.languages.faults import shorten, suggest
from waypost.languages.schemas import Violation
from waypost.languages.values import MAX_VALUE_BYTES, Json, encode

WORKSPACE_PATH = "workspace_path"


def start(transition: Transition, variables: dict[str, Json], *, project_root: str = "", debug: bool = False) -> None:
    state, graph = transition.state, transition.state.workflow.root
    versions.check_ceiling(state.workflow, state.ceiling)
    beginning = Beginning(Raw(encode(variables)), transition.environment.actor)
    accepted = graph.declared if graph.inputs is None else graph.inputs
    for name, value in variables.items():
        if accepted is not None and name not in accepted:
            hint = suggest(name, accepted)
            raise Refusal(Reason.INVALID_INPUT, f"the workflow declares no variable {shorten(name)!r}{hint}")
        if (check := graph.checks.get(name)) and (problem := check(value)):
            raise Refusal(Reason.INVALID_INPUT, f"the input breaks a declaration: {problem}")
    accepts = graph.checks.get(WORKSPACE_PATH)
    if project_root and accepts and WORKSPACE_PATH not in graph.defaults and accepts(project_root) is None:
        variables = {WORKSPACE_PATH: project_root} | variables
    if lacking := graph.lacks(variables):
        raise Refusal(Reason.INVALID_INPUT, f"the workflow needs the input {shorten(lacking)!r}")
    state.head.project_root = project_root
    root = Frame(ROOT, 0, state.root_place(state.workflow), graph.nodes[graph.entry], Variables(graph.defaults.copy()))
    transition.write(root, variables, (), MAX_VALUE_BYTES, graph.checks, "the input")
    state.add(root, first=True)
    if debug:
        debugger.attach(state).allowance = 0
    transition.beginning = beginning
    transition.emit_for_root("session_started")


def open_step(transition: Transition, step_id: str, *, or_signal: bool = False) -> tuple[Frame, Wait] | None:
    """The frame that waits at this step, if it can be answered now. A list also shows the waits for signals."""
    frame = transition.state.waits.get(step_id)
    wait = frame.wait if frame else None
    if not frame or not wait or frame.frozen_at:
        return None
    if not TRAITS[wait.kind].is_step and not (or_signal and wait.kind is WaitKind.SIGNAL):
        return None
    return None if wait.due and wait.due <= transition.environment.clock() else (frame, wait)


def answer(transition: Transition, frame: Frame, wait: Wait, value: Json) -> list[Violation]:
    violations = frame.node.violations(context_of(transition, frame), value)
    attached = None
    if frame.node.attachments:
        attached = uploaded_for(transition, frame, wait)
        violations = violations + [
            Violation("$", it, NextAction.ATTACH_FILES) for it in lacking_attachments(frame, attached)
        ]
    if violations:
        return violations
    transition.emit("step_answered", frame, {"step_id": wait.id, "answer": value})
    transition.record_closing(frame, Outcome.ANSWERED, value, attached)
    if wait.kind is WaitKind.MATERIALIZE:
        note_delivery(frame, wait.id, render(frame, wait))
    _resume_with(transition, frame, Answer(value), attached)
    return []


def uploaded_for(transition: Transition, frame: Frame, wait: Wait) -> dict[str, Json] | None:
    if not (asked := frame.node.attachments):
        return None
    return {name: it for name, it in transition.environment.ask(Uploaded(wait.id)).items() if name in asked}


def lacking_attachments(frame: Frame, attached: dict[str, Json] | None) -> list[str]:
    """A sentence for each."""
    required = (name for name, it in frame.node.attachments.items() if not it.optional)
    given = attached or {}
    return [
        f"the attachment {name!r} is required, and {'is an empty folder' if name in given else 'was not uploaded'}"
        for name in required
        if name not in given or not given[name]["files"]
    ]


def decide(transition: Transition, frame: Frame, decision: Decision) -> None:
    transition.emit("step_answered", frame, {"step_id": decision.step_id, "answer": decision})
    transition.record_closing(frame, Outcome.ANSWERED, {"approved": decision.approved, "comment": decision.comment})
    _resume_with(transition, frame, decision)


def report_task(transition: Transition, frame: Frame, result: TaskResult) -> None:
    """A frozen frame keeps the result until it is thawed."""
    assert frame.wait
    attached = None if result.error else uploaded_for(transition, frame, frame.wait)
    if result.error is None:
        if lacking := lacking_attachments(frame, attached):
            raise Refusal(Reason.INVALID_REQUEST, lacking[0], NextAction.ATTACH_FILES)
        transition.record_closing(frame, Outcome.ANSWERED, result.outputs, attached)
    elif result.timed_out:
        transition.record_closing(frame, Outcome.TIMED_OUT)
    else:
        transition.record_closing(frame, Outcome.FAILED, {"error": result.error[0], "message": result.error[1]})
    _resume_with(transition, frame, structs.replace(result, reserved=frame.wait.reserved), attached)


def give_up_step(transition: Transition, step_id: str, lost_claims: int) -> None:
    """Its last claim has been lost, so its node fails as soon as the interpreter runs."""
    if found := open_step(transition, step_id):
        frame, wait = found
        due = transition.environment.clock() - 1
        transition.state.shift(frame, WAITING, structs.replace(wait, due=due, lost_claims=lost_claims))


def _resume_with(
    transition: Transition, frame: Frame, value: ResumeValue, attached: dict[str, Json] | None = None
) -> None:
    frame.resume_value, frame.attached = value, attached
    if attached:
        transition.new_files += [reference["attachment"] for reference in attached.values()]
    transition.state.shift(frame, RESUME, first=True)


def render(frame: Frame, wait: Wait) -> RenderedStep:
    """The text of a step. A waiting frame does not change, so it is the text that the step opened with."""
    return frame.node.render(frame.place, frame.variables, wait.notes.get)


def teleport(transition: Transition, frame: Frame, target: str, *, owner: bool) -> None:
    state = transition.state
    base = teleports.base_of(state, frame, target)
    passed, is_barred = teleports.review(state, transition.environment, frame, target)
    if is_barred and not owner:
        raise Refusal(Reason.ROLE_FORBIDS, "only an owner key may teleport past a lock that is not approved")
    transition.emit("teleported", frame, {"to": target, "step_id": frame.wait.id if frame.wait else None})
    if state.head.failure:
        freezing.try_again(transition)
    while frame is not base:
        child, frame = frame, state.frames[frame.parent]
        if frame.node.shares_variables:
            unwinding.absorb(transition, frame, child)
    leaving.divert(transition, base, target, Outcome.TELEPORTED)
    base.passed = passed or None


def resume(transition: Transition, teleport_to: str, *, owner: bool) -> None:
    failed = debugger.focus(transition.state)
    assert failed
    if teleport_to:
        teleport(transition, failed, teleport_to, owner=owner)
    else:
        freezing.try_again(transition)
    transition.emit_for_root("session_resumed")


def set_title(transition: Transition, title: str) -> None:
    transition.state.head.title = title
    transition.emit_for_root("session_titled", {"title": title})


def cancel(transition: Transition, reason: str, *, force: bool = False) -> None:
    """An execution that is already closing keeps its outcome. With `force`, no clean-up runs or is finished."""
    head = transition.state.head
    if not head.closing:
        leaving.finish(transition, Status.CANCELLED, None, Outcome.CANCELLED, reason, force=force)
        if head.closing:
            transition.emit_for_root("session_closing", {"reason": reason})
            if head.debugger:  # It would hold the clean-ups.
                debugger.detach(transition)
    elif force:
        leaving.skip_cleanups(transition, "the cancel was forced")
