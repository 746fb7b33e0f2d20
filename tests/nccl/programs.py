"""Random programs with groups, sends, asynchronous operations and threads, and a way to run them on the model.

A program starts out correct: its ranks follow one common order of events. One of them may then be given a fault.
"""

import random
from dataclasses import dataclass, field, replace

from tests.nccl.model import Device, Operation

COLLECTIVES = ("all_reduce", "all_reduce", "broadcast", "all_gather", "barrier")


@dataclass(frozen=True)
class Step:
    name: str
    """An operation, `batch`, `wait` for the oldest handle, `read` from the GPU, or `pause` until told to go on."""
    group: str = ""
    size: int = 1
    peer: int | None = None
    asynchronous: bool = False
    parts: tuple["Step", ...] = ()


@dataclass
class Program:
    groups: dict[str, tuple[int, ...]]
    threads: dict[tuple[int, int], list[Step]]
    """By rank and thread."""
    world_size: int


def generate(seed):
    """Returns a program, and the rank that has been given a fault, if any."""
    chance = random.Random(seed)
    world = tuple(range(chance.randint(2, 5)))
    program = Program({"0": world}, {}, len(world))
    for thread in range(chance.choice((1, 1, 2))):
        # Two threads that share a group would race, so each has its own.
        own = [] if thread else ["0"]
        for _ in range(chance.randint(thread, 2)):
            own.append(name := str(len(program.groups)))
            program.groups[name] = tuple(sorted(chance.sample(world, chance.randint(2, len(world)))))
        steps = {rank: program.threads.setdefault((rank, thread), []) for rank in world}
        for _ in range(chance.randint(3, 14)):
            group = chance.choice(own)
            for rank, step in _event(chance, group, program.groups[group]).items():
                steps[rank] += [step, *(Step(name) for name in ("wait", "read") if chance.random() < 0.3)]
    for steps in chance.sample(list(program.threads.values()), chance.randint(0, 2)):
        steps.insert(chance.randint(0, len(steps)), Step("pause"))
    return program, _plant_fault(chance, program) if chance.random() < 0.7 else None


def _event(chance, group, members):
    size, kind = chance.choice((1, 4)), chance.random()
    if kind < 0.65:
        name = chance.choice(COLLECTIVES)
        step = Step(name, group) if name == "barrier" else Step(name, group, size, None, chance.random() < 0.3)
        return dict.fromkeys(members, step)
    if kind < 0.9:
        one, other = chance.sample(members, 2)
        ends = ((one, "send", other), (other, "recv", one))
        return {rank: Step(name, group, size, peer, chance.random() < 0.3) for rank, name, peer in ends}
    ring = zip(members, members[1:] + members[:1], members[-1:] + members[:-1], strict=True)
    return {
        rank: Step(
            "batch", group, asynchronous=True, parts=(Step("send", group, size, to), Step("recv", group, size, by))
        )
        for rank, to, by in ring
    }


def _plant_fault(chance, program):
    places = [(key, index) for key, steps in program.threads.items() for index, step in enumerate(steps) if step.group]
    key, index = chance.choice(places)
    steps, fault = program.threads[key], chance.choice(("skip", "repeat", "move", "resize", "leave"))
    if fault == "skip":
        del steps[index]
    elif fault == "repeat":
        steps.insert(index, steps[index])
    elif fault == "move":
        steps.insert(chance.randrange(len(steps)), steps.pop(index))
    elif fault == "resize" and steps[index].name != "barrier":
        steps[index] = replace(steps[index], size=7)
    else:
        del steps[index:]
    return key[0]


@dataclass(eq=False)
class Runner:
    """One thread."""

    rank: int
    number: int
    steps: list[Step]
    handles: list[Operation] = field(default_factory=list)
    connecting: Operation | None = None
    blocked_on: list[Operation] = field(default_factory=list)
    inside: Step | None = None
    """The step that it has not come back from."""

    @property
    def ended(self):
        return not self.steps and self.inside is None


class Run:
    def __init__(self, program, profile):
        self.program, board = program, {}
        self.devices = [Device(rank, board, profile) for rank in range(program.world_size)]
        # Each thread ends by waiting for all that it has started, as `destroy_process_group` would.
        self.runners = [
            Runner(rank, number, [*steps, *[Step("wait")] * len(steps), Step("read")])
            for (rank, number), steps in sorted(program.threads.items())
        ]

    @property
    def paused(self):
        return [runner for runner in self.runners if runner.inside == Step("pause")]

    @property
    def finished(self):
        return all(runner.ended for runner in self.runners)

    def until_still(self):
        while any([*map(self._advance, self.runners), *(device.advance() for device in self.devices)]):
            pass

    def _advance(self, runner):
        device = self.devices[runner.rank]
        if runner.connecting:
            if not device.connect(runner.connecting):
                return False
            operation, runner.connecting = runner.connecting, None
            device.start(operation, runner.number, runner.inside.asynchronous)
            runner.handles += [operation] * runner.inside.asynchronous
            runner.blocked_on = [operation] * (operation.name == "barrier")
            return True
        if runner.inside == Step("pause") or not all(each.finished for each in runner.blocked_on) or runner.ended:
            return False
        runner.inside, runner.blocked_on = runner.steps.pop(0) if runner.steps else None, []
        if runner.inside == Step("wait") and runner.handles:
            device.wait(runner.handles.pop(0), runner.number)
        elif runner.inside == Step("read"):
            runner.blocked_on = device.awaited_by(runner.number)
        elif runner.inside and runner.inside.group:
            runner.connecting = self._operation(runner.inside)
            device.count(runner.connecting)
            device.connect(runner.connecting)
        return True

    def _operation(self, step):
        name, members = "coalesced" if step.parts else step.name, self.program.groups[step.group]
        parts = [self._operation(part) for part in step.parts]
        return Operation(name, step.group, members, (step.size,), peer=step.peer, parts=parts, frames=[step])

    def roots(self):
        """By the model's own state: the ranks at which the waiting ends, or goes round in a circle."""
        reached = {runner: self._reached_from(runner) for runner in self.runners if not runner.ended}
        nodes = {node for each in reached.values() for node in each}
        reached |= {node: self._reached_from(node) for node in nodes - reached.keys()}
        roots = [node for node in nodes if all(node in reached[other] for other in reached[node])]
        return {node.rank if isinstance(node, Runner) else node[0] for node in roots}

    def _reached_from(self, start):
        reached, unvisited = {start}, [start]
        while unvisited:
            onward = set(self._waits_for(unvisited.pop())) - reached
            reached |= onward
            unvisited += onward
        return reached

    def _waits_for(self, node):
        """A node is a thread, or a rank with one of its operations."""
        if isinstance(node, Runner):
            if operation := node.connecting:
                device = self.devices[node.rank]
                return [self._user_of(operation.group, rank) for rank in device.unconnected(operation)]
            return [(node.rank, each) for each in node.blocked_on if not each.finished]
        rank, operation = node
        if earlier := [(rank, each) for each in operation.after if not each.finished]:
            return earlier
        absent, clashing = self.devices[rank].lacks(operation)
        return [
            (peer, theirs)
            if (theirs := self.devices[peer].counterpart(operation, rank))
            else self._user_of(operation.group, peer)
            for peer in absent | clashing
        ]

    def _user_of(self, group, rank):
        number = next(
            key[1] for key, steps in self.program.threads.items() if any(each.group == group for each in steps)
        )
        return next(runner for runner in self.runners if (runner.rank, runner.number) == (rank, number))
