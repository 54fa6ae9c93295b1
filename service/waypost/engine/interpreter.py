"""The loop that moves frames from node to node. It never recurses, so depth costs heap and nothing else."""

import math

from waypost.engine import budget, debugger, failures, leaving, signals, unwinding
from waypost.engine.budget import Exceeded
from waypost.engine.context import NODES_IN_A_TURN, Context, context_of
from waypost.engine.frames import ENTER, LEAVE, RESUME, ROOT, RUN, Frame
from waypost.engine.graph import PARKED, Ending
from waypost.engine.state import Status
from waypost.engine.transition import Transition
from waypost.engine.waits import Outcome, WaitKind
from waypost.languages.faults import Fault


class Interpreter:
    """Make it after the transition's command, which may change the policy and the debugger."""

    def __init__(self, transition: Transition) -> None:
        self._transition, self._state, self._clock = transition, transition.state, transition.environment.clock
        self._limits = limits = transition.state.policy.limits
        self._read_counters()
        self._is_observed = bool(transition.state.head.debugger) or limits.gauges.frame_bytes is not None

    def advance(self, until: float) -> bool:
        """Run at least one node, and stop at the time `until`. True if there is more to run. May raise MissingInput."""
        state, clock = self._state, self._clock
        ready, timers, queued, frame = state.ready.values(), state.timers, state.queued, None
        if state.head.outcome or state.head.failure:
            return False
        try:
            now = clock()
            while True:
                if now > self._deadline and (ready or state.working):
                    raise self._late(now)
                if state.head.kept_signals and state.listeners:
                    signals.hand_out_kept(self._transition)
                while timers and timers[0][0] <= now:
                    frame = state.frames[timers[0][1]]
                    self._expire(frame)
                if queued:
                    self._unqueue()
                if not ready:
                    return False
                frame = next(iter(ready))
                self._take_turn(frame, until)
                if (now := clock()) >= until:
                    if state.head.kept_signals and state.listeners:  # So that no commit leaves one to be handed out.
                        signals.hand_out_kept(self._transition)
                    return bool(ready or (queued and self._transition.slot_is_free()))
        except Exceeded as exceeded:
            self._exceed(exceeded, exceeded.frame or frame, frame)
            return bool(ready)

    def settle(self) -> float | None:
        """Settle the meters before the commit. Gives the time at which the execution can next move by itself."""
        state, head, events = self._state, self._state.head, self._transition.events
        try:
            budget.reweigh(state, state.changed.values())
        except Exceeded as exceeded:
            self._exceed(exceeded, None, None)
        if state.queued and not state.ready:
            self._unqueue()
        if events.sequence == state.sequence:
            self._transition.emit_for_root("checkpoint")  # A commit is named by its last event.
        now, is_working = self._clock(), state.ready or state.working
        head.worked, head.working_since = max(now - self._transition.budget_start, 0), now if is_working else 0
        if not (is_working or state.timers):
            return None
        due = min(
            now if state.ready else math.inf,
            state.timers[0][0] if state.timers else math.inf,
            self._deadline if is_working else math.inf,
        )
        return due if due < now + 1e10 else None

    def _take_turn(self, frame: Frame, until: float) -> None:
        """Run the first ready frame until it waits, ends or gives way."""
        transition, state, clock, ticket = self._transition, self._state, self._clock, frame.ticket
        head, is_observed = state.head, self._is_observed
        state.changed[frame.id] = frame
        while True:
            if (phase := frame.phase) is LEAVE:
                self._end(frame, frame, None)
                # It may have begun the next item of a map, and kept its position in the queue.
                if (phase := frame.phase) is not ENTER or frame.ticket != ticket or clock() >= until:
                    return
            node = frame.node
            try:
                if phase is ENTER:
                    head.node_visits = visits = head.node_visits + 1
                    if visits > self._max_visits:
                        raise Exceeded("steps", self._max_visits, visits)
                    frame.phase = RUN
                    if is_observed and debugger.holds(transition, frame):
                        return
                context = Context(transition, frame, frame.vars.values, frame.place)
                target = node.resume(context) if phase is RESUME else node.run(context)
            except Fault as fault:
                failures.fail(transition, frame, fault)
                return
            if target is PARKED:
                return
            if is_observed:
                self._observe(frame)
            if type(target) is Ending:
                self._end(state.frames[frame.place.session], frame, target)
                return
            transition.move(frame, target)
            if frame.phase is LEAVE:
                continue
            if (now := clock()) > self._deadline:
                raise self._late(now)
            is_turn_up = not head.node_visits % NODES_IN_A_TURN
            if (node.yields or is_turn_up) and len(state.ready) > 1:
                state.give_way(frame)
                return
            if now >= until or (is_turn_up and state.timers):
                return

    def _read_counters(self) -> None:
        counters = self._state.counters
        self._max_visits = counters.get("steps", math.inf)
        self._deadline = self._transition.budget_start + counters.get("seconds", math.inf)

    def _unqueue(self) -> None:
        if self._transition.slot_is_free():
            self._state.shift(next(iter(self._state.queued.values())), RUN, first=True)

    def _observe(self, frame: Frame) -> None:
        """A node has completed."""
        if (limit := self._limits.gauges.frame_bytes) is not None:
            budget.gauge(self._state, "frame_bytes", budget.frame_bytes(frame), limit, frame)
        if self._state.head.debugger:
            debugger.notify(self._transition, frame, "node_exit")

    def _end(self, child: Frame, last: Frame, ending: Ending | None) -> None:
        """`last` has come to the end of its path, or has ended the session that `child` began."""
        transition = self._transition
        if last is not child:
            self._cut_short(last, child)
        if not child.parent:
            leaving.finish(transition, Status.COMPLETED, ending, Outcome.TERMINATED)
            self._read_counters()
            return
        if child.place.session == child.id:
            transition.emit_for_session("session_completed", child)
        parent = self._state.changed[child.parent] = self._state.frames[child.parent]
        if parent.departure:
            leaving.cleanup_ended(transition, child)
            return
        try:
            context = Context(transition, parent, parent.vars.values, parent.place)
            target = parent.node.child_ended(context, child, last, ending)
        except Fault as fault:
            # `last` still stands at its end, so a Resume repeats that and no more.
            failures.fail(transition, parent, fault)
            return
        if target is not PARKED:
            assert not isinstance(target, Ending)
            self._observe(parent)
            orderly = Outcome.CAUGHT if child.place.handler else Outcome.COMPLETED
            leaving.divert(transition, parent, target, orderly if parent.node.cleanup else Outcome.TERMINATED)

    def _cut_short(self, inner: Frame, session: Frame) -> None:
        """A terminal inside blocks has ended their session."""
        state = self._state
        while inner is not session:
            outer = state.frames[inner.parent]
            inner.ended_session, state.changed[inner.id] = bool(outer.progress), inner
            outer.node.child_terminated(context_of(self._transition, outer), inner)
            if state.head.debugger:
                debugger.notify(self._transition, outer, "node_exit")
            inner = outer

    def _expire(self, frame: Frame) -> None:
        transition, wait = self._transition, frame.wait
        assert wait
        if wait.id:
            transition.record_closing(frame, Outcome.FAILED if wait.lost_claims else Outcome.TIMED_OUT)
        self._state.shift(frame, RUN)
        if wait.kind is WaitKind.RETRY:
            return
        try:
            if wait.lost_claims:
                transition.emit("step_closed", frame, {"step_id": wait.id, "cause": Outcome.FAILED})
                raise Fault(
                    "AgentLostError", f"{frame.node.id}: {wait.lost_claims} claims on the step ended unanswered"
                )
            target = frame.node.expire(context_of(transition, frame))
        except Fault as fault:
            failures.fail(transition, frame, fault)
            return
        if target is not PARKED:
            assert not isinstance(target, Ending)
            self._observe(frame)
            transition.move(frame, target)

    def _exceed(self, exceeded: Exceeded, frame: Frame | None, running: Frame | None) -> None:
        """Each session around the frame reports the spent budget, and the execution ends."""
        transition, frames = self._transition, self._state.frames
        if self._state.head.closing:
            leaving.skip_cleanups(transition, f"they passed their own limit on {exceeded.result['meter']}")
            return
        if running and running.id in frames and running.place.cleans_up and running.phase is RUN:
            unwinding.unwind(transition, running, Outcome.BUDGET_EXCEEDED)  # It goes on, so its node begins afresh.
        frame = frames.get(frame.id if frame else ROOT, frames[ROOT])
        while True:
            session = frames[frame.place.session]
            transition.emit_for_session("budget_exceeded", session, exceeded.result)
            if not session.parent:
                break
            frame = frames[session.parent]
        ending, why = Ending(exceeded.result), f"the limit on {exceeded.result['meter']} was passed"
        leaving.finish(transition, Status.BUDGET_EXCEEDED, ending, Outcome.BUDGET_EXCEEDED, why)
        self._read_counters()

    def _late(self, now: float) -> Exceeded:
        spent = math.ceil((now - self._transition.budget_start) * 1000) / 1000
        return Exceeded("seconds", self._state.counters["seconds"], spent)
