"""What holds for every graph, tried on random ones: each seed gives a graph and an agent's choices."""

import json
import random
from functools import lru_cache

import msgspec
import pytest

from tests.engine.random_graphs import INPUT, random_graph
from tests.support.machine import Machine, compiled
from waypost.engine import commands, debugger, storage
from waypost.engine.environment import Environment
from waypost.engine.frames import Phase
from waypost.engine.interpreter import Interpreter
from waypost.engine.state import ENDED
from waypost.engine.transition import Transition

SEEDS = range(120)


@lru_cache(maxsize=300)
def compiled_once(arguments):
    return compiled(*json.loads(arguments))


class Shared(Machine):
    """Every test plays the same seeds, so their executions share a compiled workflow, as a server's do."""

    def compile(self, *arguments):
        return compiled_once(json.dumps(arguments))


class Watched(Shared):
    """Checks after each commit that something can still happen."""

    def commit(self, run):
        super().commit(run)
        assert self.status in ENDED or self.status == "failed" or self.frames or self.due is not None
        if self.status in ENDED:
            assert (self.stored_frames, self.unneeded_pages) == ({}, set())


def play(seed, kind=Watched, **options):
    """Answers steps in any order, lets time pass, and resumes twice."""
    rng = random.Random(seed)
    policy = {"limits": {"counters": {"steps": 150}, "gauges": {"concurrency": rng.choice([None, None, 1, 2])}}}
    machine, resumes = kind(random_graph(seed), INPUT, policy, **options), 2
    while machine.status not in ENDED:
        if machine.status == "failed":
            if not resumes:
                break
            resumes -= 1
            machine.do(lambda run: commands.resume(run, "", owner=True))
        elif machine.due is not None and (not machine.frames or machine.due <= machine.now or rng.random() < 0.3):
            machine.wait(max(machine.due - machine.now, 0) + rng.choice([0, 2]))
        else:
            assert machine.answer({"n": rng.randint(0, 3)}, rng.randrange(len(machine.frames))) == []
    return machine


def story(machine):
    """A step's id counts commits, so it is left out."""
    events = [(*head, payload | {"step_id": None}) for *head, payload in machine.events]
    return machine.status, machine.result, machine.artifacts, machine.failure, machine.state.head.meters, events


@pytest.mark.parametrize("seed", SEEDS)
def test_saving_and_reloading_after_every_node_changes_no_outcome_and_no_event(seed):
    assert story(play(seed, reload=True)) == story(play(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_a_debugger_does_a_failure_names_its_frame_and_detaching_leaves_nothing_paused(seed):
    rng = random.Random(seed)
    machine = Shared(random_graph(seed), INPUT, {"limits": {"counters": {"steps": 150}}}, reload=True, debug=True)
    for _ in range(200):
        state, dice = machine.state, rng.random()
        if machine.status in ENDED:
            break
        if failure := machine.failure:
            frame = debugger.focus(state)
            assert (frame.id, frame.node.id, frame.place.origin.path) == (failure.frame, failure.node, failure.session)
        if dice < 0.4:
            machine.do(lambda run: debugger.allow(run, rng.choice([0, 1, 2, 3, 5])))
        elif dice < 0.5:
            machine.do(debugger.detach)
        elif failure:
            machine.do(lambda run: commands.resume(run, "", owner=True))
        elif machine.frames:
            machine.answer({"n": rng.randint(0, 3)}, rng.randrange(len(machine.frames)))
        else:
            machine.wait(5)
        held = [frame for frame in machine.state.frames.values() if frame.phase is Phase.HELD]
        assert not held or machine.state.head.debugger.allowance is not None


def picture(state):
    """All of a state that can affect what it does next."""

    def variables(it):
        return it and (
            list(it.values.items()),
            it.size,
            it.changes(),
            it.recent_page(),
            it.pages,
            it.log_id,
            it.is_pinned,
            it.paged_bytes,
            it.compacted_bytes,
        )

    plain = ("parent", "place", "node", "phase", "ticket", "wait", "resume_value", "attempts", "frozen_at")
    frames = {
        id: (
            [getattr(frame, name) for name in (*plain, "progress", "departure", "merging", "stored", "weight")],
            (frame.visit, frame.failure, frame.ended_session, frame.has_left and frame.exit_target),
            variables(frame.vars),
            variables(frame.results),
            state.has_branch(frame.place.origin.branch),
            state.open_steps(frame.place.origin.branch),
        )
        for id, frame in state.frames.items()
    }
    queues = [list(queue) for queue in (state.ready, state.queued, state.held)]
    indexes = (state.children, set(state.waits), state.waiting, state.working, state.slots, state.timers, state.open)
    return msgspec.json.encode(state.head), state.sequence, state.size, frames, queues, indexes


class Followed(Shared):
    """Keeps a second copy, as another replica would: it falls behind, loses commits of its own, and catches up."""

    def __init__(self, *arguments, **options):
        self.rng, self.follower, self.touched, self.unsaved = random.Random(0), None, set(), ()
        super().__init__(*arguments, **options)

    def commit(self, run):
        super().commit(run)
        fresh = self.loaded()
        expected = picture(fresh)
        assert picture(run.state) == expected
        self.touched |= self.commits[-1].frames.keys()
        if self.follower is None:
            self.follower, self.touched = fresh, set()
        elif self.rng.random() < 0.4:
            self.loaded(self.follower, {id: self.stored_frames.get(id) for id in self.touched}, self.unsaved)
            assert picture(self.follower) == expected
            self.touched, self.unsaved = self.lose_a_commit() if self.rng.random() < 0.5 else (set(), ())

    def lose_a_commit(self):
        state, later = self.follower, self.now + self.rng.choice([0, 3])
        run = Transition.of(state, Environment(lambda: later, 2))
        if state.status == "failed":
            commands.resume(run, "", owner=True)
        elif state.open:
            frame = state.frames[self.rng.choice(state.open)[1]]
            commands.answer(run, frame, frame.wait, {"n": 9})
        Interpreter(run).advance(self.rng.choice([0, float("inf")]))
        Interpreter(run).settle()
        changes = storage.save(run)
        return set(changes.frames), set(changes.pages)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_copy_that_is_stale_or_lost_a_commit_catches_up_from_the_touched_frames_alone(seed):
    assert play(seed, Followed, reload=seed % 2).status in (*ENDED, "failed")


def test_the_seeds_reach_every_kind_of_turn():
    seen = {event[0] for seed in SEEDS for event in play(seed).events}
    assert seen >= {
        *("step_answered", "step_timed_out", "node_retry", "try_caught", "session_resumed", "subpipeline_completed"),
        *("parallel_completed", "parallel_cancelled", "map_completed", "map_cancelled", "budget_exceeded"),
    }
