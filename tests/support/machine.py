"""The execution that `waypost test` runs in memory, with dicts that keep what each commit would store."""

import copy
import json
import math

import msgspec

from waypost.cases.execution import ID, LocalExecution
from waypost.definition.compiler import compile_workflow
from waypost.engine import commands, rewinding, signals, storage, versions
from waypost.engine.environment import Environment
from waypost.engine.events import decode_events
from waypost.engine.past import Archive, Past
from waypost.engine.policy import DEFAULT_CEILING
from waypost.engine.records import Beginning, FrameRecord, Visit, decode_entry, decode_frame, decode_page
from waypost.engine.rewinding import Recall, Recalled
from waypost.engine.state import State
from waypost.engine.transition import Transition
from waypost.engine.waits import Decision


def validate(definition, policy=None, stages=None):
    return compile_workflow(json.dumps(definition), json.dumps(policy) if policy else "", stages or {})


def compiled(definition, policy=None, stages=None, name="flow", version_id=1):
    report = validate(definition, policy, stages)
    assert report.valid, [str(issue) for issue in report.issues]
    return report.workflow.stored_as(name, version_id, version_id)


class Machine(LocalExecution):
    """With `reload`, it commits after every node and carries on from what it stored."""

    compile = staticmethod(compiled)

    def __init__(self, definition, variables=None, policy=None, *, reload=False, calls=(), stages=None, **start):
        callees = {it["id"]: compiled(it, name=it["id"], version_id=n) for n, it in enumerate(calls, 100)}
        super().__init__(self.compile(definition, policy, stages), callees, "ann", 1_000_000.0)
        self.reload, self.slice_end = reload, 0 if reload else math.inf
        self.stored_frames, self.pages, self.history, self.visits = {}, {}, {}, {}
        self.events, self.commits = [], []
        self.do(lambda run: commands.start(run, variables or {}, **start))

    def do(self, command=lambda run: None):
        return super().do(command)

    def settle(self):
        """Let every timer pass."""
        while self.due is not None and self.status == "running" and not self.tasks:
            self.wait(max(self.due - self.now, 0) + 1e-6)
        return self

    def wait(self, seconds):
        self.now += seconds
        self.do()
        return self

    def answer(self, value=None, index=0):
        """Gives the violations."""
        step_id = self.frames[index].wait.id
        if self.frames[index].node.is_lock:
            decision = Decision(value["approved"], value["comment"], step_id)
            return self.do(lambda run: commands.decide(run, self.frames[index], decision)) or []
        return self.do(
            lambda run: commands.answer(run, *commands.open_step(run, step_id), {} if value is None else value)
        )

    def signal(self, name, **payload):
        return self.do(lambda run: signals.send(run, name, payload))

    def cancel(self, **options):
        self.do(lambda run: commands.cancel(run, "enough", **options))
        return self

    def teleport(self, target, index=0, owner=True):
        self.do(lambda run: commands.teleport(run, self.frames[index], target, owner=owner))

    def resume(self, definition=None, teleport_to="", policy=None):
        def command(run):
            if definition:
                versions.migrate(run, compiled(definition, policy, version_id=2))
            commands.resume(run, teleport_to, owner=True)

        self.do(command)
        return self.settle()

    def rewind(self, wait_id, definition=None):
        workflow = compiled(definition, version_id=2) if definition else self.state.workflow
        self.do(lambda run: rewinding.rewind(run, wait_id, workflow))
        return self

    def fork(self, wait_id):
        source, fork = self.loaded(), copy.copy(self)
        closed = None if wait_id in source.waits else self.recall(wait_id)
        recalled = rewinding.recall_for_fork(Transition.of(source, Environment(lambda: self.now, 0)), wait_id, closed)
        fork.state = State(ID, "ann", source.workflow, DEFAULT_CEILING)
        fork.state.callees, fork.state.head.frames = source.callees, source.head.frames
        fork.stored_frames, fork.pages, fork.history, fork.visits = {}, {}, {}, {}
        fork.events, fork.tasks, fork.commits, fork.signals = [], {}, [], set()
        fork.do(lambda run: rewinding.fork(run, recalled, Beginning()))
        return fork

    def recall(self, wait_id):
        row = self.history[int(wait_id.partition("-")[0])]
        visits = {
            id: Visit(
                decode_frame(it.frame), it.outer, msgspec.json.decode(it.leaves, type=list[FrameRecord]), it.inner
            )
            for id, it in self.visits.items()
        }
        pages, workflow = {key: decode_page(body) for key, body in self.pages.items()}, self.state.workflow
        return Recalled(decode_entry(row.body).point, row.branch.decode(), Archive(visits, pages, {1: workflow}))

    def frame_at(self, wait_id):
        recalled = self.recall(wait_id)
        return Past(self.state, recalled.archive).frame_at(recalled.point)

    @property
    def status(self):
        return self.state.status

    @property
    def frames(self):
        """Those with an open step."""
        return [self.state.frames[id] for _, id in self.state.open]

    @property
    def nodes(self):
        return [frame.node.id for frame in self.frames]

    @property
    def directives(self):
        return [commands.render(frame, frame.wait).directive for frame in self.frames]

    @property
    def failure(self):
        return self.state.head.failure

    @property
    def result(self):
        return self.state.head.ending and self.state.head.ending.result

    @property
    def artifacts(self):
        return (self.state.head.ending and self.state.head.ending.artifacts) or {}

    def seen(self, *types):
        """(node id, payload) of each event of these types."""
        return [(node, payload) for type, _, node, payload in self.events if type in types]

    def find(self, question):
        return self.recall(question.wait_id) if isinstance(question, Recall) else super().find(question)

    def commit(self, run):
        changes = super().commit(run)
        self.commits.append(changes)
        assert not {key for key, body in changes.pages.items() if body} & self.pages.keys(), "a page never changes"
        rows = {row.key: row for row in (*changes.history, *changes.listed_history.values())}
        assert not rows.keys() & self.history.keys()
        self.stored_frames = {id: body for id, body in (self.stored_frames | changes.frames).items() if body}
        self.pages = {key: body for key, body in (self.pages | changes.pages).items() if body}
        self.history |= rows
        self.visits |= changes.visits
        for it in decode_events(changes.events):
            if it.type != "checkpoint":
                self.events.append((it.type, it.origin, it.node, msgspec.json.decode(it.payload)))
        if self.reload:
            self.state = self.loaded()
        return changes

    def loaded(self, state=None, frames=None, unsaved_pages=()):
        """A new state from what was stored, or an older one that catches up from the frames that differ."""
        if state is None:
            state, frames = State(self.state.id, "ann", self.state.workflow, DEFAULT_CEILING), self.stored_frames
            state.callees = self.state.callees
        revision = storage.Revision(self.commits[-1].sequence, storage.decode_top(self.commits[-1].top), frames)
        missing = revision.missing_pages(state, unsaved_pages)
        revision.pages |= {key: decode_page(self.pages[key]) for key in missing}
        revision.apply_to(state)
        return state

    @property
    def unneeded_pages(self):
        """The stored pages that neither the state nor the history refers to."""
        top = storage.decode_top(self.commits[-1].top)
        records = [top.root, top.head.last and top.head.last.frame, *map(decode_frame, self.stored_frames.values())]
        records += [decode_entry(row.body).point.frame for key, row in self.history.items() if key > 0]
        for visit in self.visits.values():
            records += [decode_frame(visit.frame), *msgspec.json.decode(visit.leaves, type=list[FrameRecord])]
        logs = {log.id for it in records if it for log in (it.vars, it.results) if log and log.pages}
        return {key for key in self.pages if key >> 20 not in logs}
