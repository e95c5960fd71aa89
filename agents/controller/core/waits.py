"""Calls that wait for jobs to end. They are answered at the end, or after a moment in any case."""

from collections import Counter
from dataclasses import dataclass

from agents.controller.core import targets, views
from agents.controller.core.state import State
from agents.controller.core.targets import Target
from mesh.model import ranges
from mesh.model.states import ENDED
from mesh.protocol.requests import Wait
from mesh.protocol.views import Progress

_LONGEST = 1.0


@dataclass(slots=True)
class _Parked:
    every: list[Target]
    live: list[Target]
    until: float


class Waits:
    def __init__(self) -> None:
        self._parked: dict[tuple[str, int], _Parked] = {}  # by front and call

    def park(self, state: State, front: str, call: int, ask: Wait) -> None:
        if (front, call) not in self._parked:
            every = [targets.resolve(state, name) for name in targets.ids(ask["ids"])]
            linger = min(ask["linger"], _LONGEST) if ask["linger"] > 0 else 0
            self._parked[front, call] = _Parked(every, every[::-1], state.now + linger)

    def due(self) -> float:
        return min((parked.until for parked in self._parked.values()), default=float("inf"))

    def ripe(self, state: State) -> list[tuple[str, int, Progress]]:
        answers = []
        for (front, call), parked in list(self._parked.items()):
            while parked.live and _ended(state, parked.live[-1]):
                parked.live.pop()
            if not parked.live or state.now >= parked.until:
                del self._parked[front, call]
                answers.append((front, call, _progress(state, parked.every)))
        return answers


def _latest(state: State, target: Target) -> Target:
    """A record that has left memory is still true, unless the job has been rerun since."""
    return Target(state.jobs.get(target.job.id, target.job), target.tasks)


def _ended(state: State, target: Target) -> bool:
    target = _latest(state, target)
    tasks = target.job.tasks
    if target.job.state in ENDED or tasks is None or target.whole:
        return target.job.state in ENDED
    unstarted = any(ranges.split(part, target.tasks)[0] for part in (tasks.pending, tasks.held))
    return not unstarted and not targets.live_tasks(state, target)


def _progress(state: State, every: list[Target]) -> Progress:
    counts: Counter[str] = Counter()
    worst = 0
    for target in every:
        part, exit_code = views.tally(state, _latest(state, target))
        counts += part
        worst = max(worst, exit_code)
    return Progress(done=counts.keys() <= ENDED, counts=dict(counts), exit_code=worst)
