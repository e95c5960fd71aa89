"""What `Client` returns: snapshots whose attributes are the keys that `--json` prints."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class _Result:
    _summary: tuple[str, ...]

    def __init__(self, view: Mapping[str, object]) -> None:
        self.__dict__.update(view)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._summary)
        return f"{type(self).__name__}({fields})"


class Job(_Result):
    """A job, a task, a range of tasks that never started, or a whole array."""

    _summary = ("id", "name", "state", "exit_code")

    id: str
    number: int | None
    array: int | None
    index: int | None
    tasks: int
    name: str
    user: str
    account: str
    queue: str
    state: str
    reason: str
    reason_code: str
    exit_code: int | None
    signal: int | None
    attempt: int
    stuck: bool
    nodes: list[str]
    cpus: int
    mem: int
    gpus: int
    time_limit: int | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    elapsed: float


class Why(_Result):
    """What a job waits for, or why it ended. `str()` gives it in words."""

    _summary = ("id", "state", "reason_code")

    id: str
    state: str
    reason_code: str
    lines: list[str]
    start_by: float | None

    def __str__(self) -> str:
        return "\n".join(self.lines)


class Event(_Result):
    """A line of a job's history."""

    _summary = ("id", "attempt", "event", "detail")

    id: str
    at: float
    attempt: int
    source: str
    event: str
    detail: str


class Node(_Result):
    """A node, and how much of it is in use."""

    _summary = ("name", "state", "cpus", "cpus_used")

    name: str
    state: str
    reason: str
    author: str
    since: float | None
    cpus: int
    mem: int
    gpus: int
    cpus_used: int
    mem_used: int
    gpus_used: int
    gpu_types: list[str]
    queues: list[str]
    features: list[str]
    jobs: list[str]
    containment: str
