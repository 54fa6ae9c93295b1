"""What holds for a rewind or a fork to any step of any graph, tried on random ones."""

import copy
import random

import pytest

from tests.engine.random_graphs import INPUT, random_graph
from tests.engine.test_random_graphs import Followed, Shared
from waypost.engine import commands, rewinding
from waypost.engine.past import Past, is_undone
from waypost.engine.records import decode_entry
from waypost.engine.state import ENDED, STOPPED

SEEDS = range(150)


def patient(graph):
    """The graph with no deadlines, so that an outcome does not depend on when a step is answered."""
    for it in (graph, *graph["subpipelines"].values()):
        for node in it["nodes"]:
            node.pop("timeoutSeconds", None)
    return graph


class Agent:
    """It gives the same answer whenever it is asked the same thing, and remembers what it saw."""

    def __init__(self, seed):
        self.seed, self.saw = seed, {}

    def finish(self, machine):
        """Gives the steps that it answered: the id of each, and where it stood."""
        answered = []
        while machine.status not in STOPPED:
            if machine.due is not None:
                machine.wait(max(machine.due - machine.now, 0) + 1e-6)
                continue
            frame = machine.frames[0]
            where = (frame.place.origin.branch, frame.place.origin.path, frame.node.id)
            self.saw[frame.wait.id] = (where, list(copy.deepcopy(frame.variables).items()))
            answered.append((frame.wait.id, where))
            assert machine.answer({"n": random.Random(f"{self.seed} {where}").randint(0, 3)}) == []
        return answered


def played(seed):
    agent, machine = Agent(seed), Shared(patient(random_graph(seed)), INPUT, reload=seed % 2)
    return machine, agent, agent.finish(machine)


def ending(machine):
    return machine.status, machine.result, machine.artifacts, machine.failure and machine.failure.name


def are_beside(machine, one, other):
    """Whether two closed steps were in different branches of one visit of a block."""
    past = Past(machine.state, machine.recall(one).archive)
    paths = [past.path_of(machine.recall(id).point) for id in (one, other)]
    return any(paths[1].get(visit, index) != index for visit, index in paths[0].items())


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_answers_give_the_same_result_and_no_other_branch_is_asked_twice(seed):
    machine, _, first = played(seed)
    for number, (step, where) in random.Random(seed).sample(list(enumerate(first)), min(len(first), 4)):
        later = [its for id, its in first[number:] if not are_beside(machine, step, id)]
        again, agent, _ = played(seed)
        for redone in (again.fork(step), again.rewind(step)):
            assert [its for _, its in agent.finish(redone)] == later
            assert (later[0], ending(redone)) == (where, ending(machine))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_history_has_the_variables_that_each_step_saw_and_knows_which_steps_a_rewind_undid(seed):
    machine, agent, effective = played(seed)
    rng, rewinds = random.Random(seed), []
    for _ in range(4 if effective else 0):
        step = rng.choice(effective)[0]
        kept = [it for it in effective if int(it[0][:-2]) < int(step[:-2]) or are_beside(machine, step, it[0])]
        machine.do(lambda run, step=step: (machine_rewind(run, step), rewinds.insert(0, run.rewinding)))
        effective = kept + agent.finish(machine)
    past = Past(machine.state, machine.recall(effective[0][0]).archive) if effective else None
    for id, (where, variables) in agent.saw.items():
        frame = machine.frame_at(id)
        assert (frame.place.origin.branch, frame.place.origin.path, frame.node.id) == where
        assert list(frame.variables.items()) == variables
        assert is_undone(int(id[:-2]), past.path_of(machine.recall(id).point), rewinds) != (id in dict(effective))


def machine_rewind(transition, step):
    rewinding.rewind(transition, step, transition.state.workflow)


@pytest.mark.parametrize("seed", SEEDS)
def test_rewinds_at_any_moment_leave_a_state_that_reloads_and_can_go_on(seed):
    rng, policy = random.Random(seed), {"limits": {"counters": {"steps": 400}, "gauges": {"concurrency": 2}}}
    machine = Followed(random_graph(seed), INPUT, policy, reload=seed % 2)
    for _ in range(25):
        steps = [*machine.state.waits, *(decode_entry(row.body).id for key, row in machine.history.items() if key > 0)]
        if steps and (machine.status in ENDED or rng.random() < 0.3):
            node = (machine.state.waits.get(step := rng.choice(steps)) or machine.frame_at(step)).node.id
            opened = len(machine.seen("step_opened"))
            machine.rewind(step)
            assert machine.seen("step_opened")[opened][0] == node
            assert step not in machine.state.waits
        elif machine.status == "failed":
            machine.do(lambda run: commands.resume(run, "", owner=True))
        elif machine.frames and rng.random() < 0.8:
            machine.answer({"n": rng.randint(0, 3)}, rng.randrange(len(machine.frames)))
        else:
            machine.wait(2)
        assert machine.status in STOPPED or machine.frames or machine.due is not None
