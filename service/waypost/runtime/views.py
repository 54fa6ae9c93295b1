"""What a reply says of an execution. It is made under the execution's lock, and shares nothing that changes later."""

import time
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from uuid import UUID

from msgspec import Struct, structs

from waypost.engine import budget, commands, teleports
from waypost.engine.context import STEPS_IN_A_REPLY
from waypost.engine.frames import Frame
from waypost.engine.graph import RenderedStep, in_branch
from waypost.engine.progress import Failure
from waypost.engine.state import State, Status, StepKey
from waypost.engine.storage import Waiting, decode_top, summarize, summary_of
from waypost.engine.transition import Transition
from waypost.engine.waits import Awaited, Wait, WaitKind
from waypost.errors import Reason, Refusal
from waypost.languages.values import KIB, MIB, encode, to_text
from waypost.materialize.command import command, directive
from waypost.materialize.stored import Attachment
from waypost.nodes.moira.leniency import placeholder_warning
from waypost.runtime.granting import Granter
from waypost.runtime.inputs import write_token
from waypost.runtime.keys import Caller, Role, own_branch
from waypost.store.commits import Identity, Write
from waypost.store.executions import ExecutionRow
from waypost.store.grants import Grant

# With one step of the largest size, and the rest, these keep a reply within a default client's 4 MiB.
_STEP_BYTES = 3 * MIB
_NOTIFICATION_BYTES = 512 * KIB
_RESULT_BYTES = MIB
_NAMES_SHOWN = 100
_SEE_ONLY_STEPS = frozenset({Role.BOUND, Role.POOLED, Role.APPROVER, Role.SIGNAL})
_RENDER_SECONDS = 0.1
"""A page of steps that are costly to render ends early too."""


class ViewOptions(Struct, frozen=True):
    """Which steps a reply shows."""

    branch: str = ""
    after: StepKey | None = None
    grants: bool = True
    steps: bool = True
    past_locks: bool = True
    """Whether to offer the teleports that go round a lock."""
    step_ids: Collection[str] | None = None
    """Only these steps, and the one that the call's claim holds."""


class StepView(Struct):
    id: str
    node_id: str
    session_id: str
    branch: str
    kind: WaitKind
    directive: str
    shown: RenderedStep
    reminder: str
    teleports: Mapping[str, str]
    deadline: float
    queue: str
    attachments: Mapping[str, Attachment]
    url: str = ""
    command: str = ""


class View(Struct):
    identity: Identity
    id: str
    version: int
    status: Status
    sequence: int
    note: str
    warnings: Sequence[str]
    failure: Failure | None
    branch_idle: bool
    title: str = ""
    priority: int = 0
    is_moving: bool = False
    """Some automatic node can run now."""
    steps: list[StepView] = []
    grants: list[Grant] = []
    total_steps: int = 0
    awaited_stages: Sequence[str] = ()
    next_page_token: str = ""
    notifications: list[tuple[str, str]] = []
    result: str = ""
    artifacts: str = ""
    result_omitted: bool = False
    meters: str = ""
    waiting: Sequence[Waiting] = ()
    claimed_step: str = ""
    awaited_signals: Sequence[str] = ()
    closing: Status | None = None
    write: Write | None = None
    """What was committed, for a job with a bid."""


class Position(Struct):
    frame_id: int
    node_id: str
    session_id: str
    branch: str
    graph: str

    @classmethod
    def of(cls, state: State, frame: Frame) -> "Position":
        origin = frame.place.origin
        return cls(frame.id, frame.node.id, state.id + origin.path, origin.branch, frame.place.graph_name)


def ended(status: Status) -> Refusal:
    return Refusal(Reason.EXECUTION_ENDED, f"the execution has ended as {status}; start a new one")


def look(transition: Transition, identity: Identity, options: ViewOptions, granter: Granter) -> View:
    state, head = transition.state, transition.state.head
    idle = bool(options.branch) and not state.has_branch(options.branch)
    view = View(
        identity,
        state.id,
        state.workflow.version,
        state.status,
        transition.events.sequence,
        head.note,
        tuple(head.warnings),
        head.failure,
        idle,
        head.title,
        head.priority,
        bool(state.ready),
    )
    if transition.fences:
        view.claimed_step = transition.claimed_step()
    if state.listeners or head.closing:
        view.awaited_signals, view.closing = sorted(state.listeners)[:_NAMES_SHOWN], head.closing
    if (state.open or options.step_ids) and options.steps:
        _add_steps(
            view, transition, options, granter if options.grants and not transition.environment.grant_fault else None
        )
    if state.working and options.steps:
        view.awaited_stages = summarize(state).stages
    room = _NOTIFICATION_BYTES
    for branch, node, message in transition.notifications:
        if in_branch(branch, options.branch) and (room := room - len(message.encode()) - len(node) - 16) >= 0:
            view.notifications.append((node, message))
    if head.outcome:
        _add_result(view, state)
    return view


def listed(row: ExecutionRow) -> View:
    """What a list says of an execution. It needs only the execution's own row."""
    assert row.top
    top = decode_top(row.top)
    head, summary, identity = top.head, summary_of(top), row.identity
    standing = (Status(row.status), row.sequence, row.note, head.warnings, head.failure)
    view = View(identity, str(identity.id), row.version, *standing, branch_idle=False)
    view.priority, view.closing, view.title = head.priority, head.closing, head.title
    view.waiting, view.awaited_stages = summary.waiting, summary.stages
    view.total_steps = sum(it.count for it in summary.waiting if it.awaited in (Awaited.AGENT, Awaited.PERSON))
    view.meters = to_text(budget.report(head)) if head.outcome else ""
    return view


def _add_steps(view: View, transition: Transition, options: ViewOptions, granter: Granter | None) -> None:
    state = transition.state
    if options.step_ids is None:
        keys = state.open_steps(options.branch)
    else:
        found = (commands.open_step(transition, id, or_signal=True) for id in {*options.step_ids, view.claimed_step})
        keys = sorted((it[0].place.order, it[0].id) for it in found if it)
    first, room, total = bisect_right(keys, options.after) if options.after else 0, _STEP_BYTES, len(keys)
    until = time.thread_time() + _RENDER_SECONDS if total > 1 else 0
    for _, id in keys[first : first + STEPS_IN_A_REPLY]:
        if view.steps and time.thread_time() > until:
            break
        frame = state.frames[id]
        wait = frame.wait
        assert wait
        step = _step(state, frame, wait, transition.rendered.get(wait.id) or commands.render(frame, wait))
        if step.teleports and not options.past_locks:
            step.teleports = teleports.for_agents(state, transition.environment, frame)
        grant = _deliver(step, view.identity.id, frame, wait, granter) if wait.kind is WaitKind.MATERIALIZE else None
        if total > 1 and (room := room - len(encode(step))) < 0 and view.steps:
            break
        view.steps.append(step)
        if grant:
            view.grants.append(grant)
    view.total_steps, last = total, first + len(view.steps)
    if state.rest and options.step_ids is None and not options.branch:
        view.total_steps += sum(state.rest.counts.values())
    if last < view.total_steps:
        view.next_page_token = write_token(keys[last - 1])


def _step(state: State, frame: Frame, wait: Wait, shown: RenderedStep) -> StepView:
    origin = frame.place.origin
    return StepView(
        wait.id,
        frame.node.id,
        state.id + origin.path,
        origin.branch,
        wait.kind,
        shown.directive,
        shown,
        state.workflow.root.reminder or frame.place.graph.reminder,
        {} if frame.node.signals else teleports.known(state, frame),
        wait.due,
        wait.queue,
        frame.node.attachments,
    )


def _deliver(step: StepView, id: UUID, frame: Frame, wait: Wait, granter: Granter | None) -> Grant | None:
    grant = None
    if granter:
        grant, step.url = granter.grant(id, wait, frame.place.graph.workflow)
        step.command = command(step.shown.destination, step.url)
    step.directive = directive(
        step.shown.destination, step.shown.paths, step.command, str(id), wait.id, step.shown.file_count
    )
    return grant


def _add_result(view: View, state: State) -> None:
    view.meters = to_text(budget.report(state.head))
    if ending := state.head.ending:
        result, artifacts = (b"" if value is None else encode(value) for value in (ending.result, ending.artifacts))
        view.result_omitted = len(result) + len(artifacts) > _RESULT_BYTES
        if not view.result_omitted:
            view.result, view.artifacts = result.decode(), artifacts.decode()


def redacted(caller: Caller, view: View) -> View:
    """A key that is given only some steps sees those and the status. The rest may hold what others answered."""
    if caller.role not in _SEE_ONLY_STEPS:
        return view
    return structs.replace(
        view,
        identity=structs.replace(view.identity, labels={}, project_id=None, key=""),
        failure=view.failure and structs.replace(view.failure, message="", node="", session=""),
        note="",
        title="",
        warnings=[
            f"{step.node_id}: {placeholder_warning('its text', step.shown.undefined)}"
            for step in view.steps
            if step.shown.undefined
        ],
        notifications=[],
        awaited_stages=(),
        result="",
        artifacts="",
        result_omitted=False,
        meters="",
    )


def options_for(caller: Caller, branch: str = "", after: StepKey | None = None, *, grants: bool = True) -> ViewOptions:
    is_owner = caller.role is Role.OWNER
    may_fetch = grants and (is_owner or caller.role is not Role.APPROVER)
    return ViewOptions(own_branch(caller, branch), after, may_fetch, True, is_owner, caller.steps)
