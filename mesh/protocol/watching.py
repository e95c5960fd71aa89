"""What `mesh top` and `mesh report` ask and are answered, in Unix times, bytes and seconds."""

from typing import Required, TypedDict


class Capacity(TypedDict):
    total: int
    in_service: int  # on nodes that take new work
    allocated: int


class NodeGroup(TypedDict):
    """The nodes that share a state and a reason."""

    state: str
    reason: str
    count: int
    names: str  # a host list
    cpus: int
    cpus_used: int


class QueueLoad(TypedDict):
    name: str
    started: bool
    running: int
    pending: int
    held: int


class StuckJob(TypedDict):
    id: str
    user: str
    state: str
    cause: str


class Overview(TypedDict):
    """`mesh top --json` prints it, so its keys are public."""

    at: float
    problems: list[str]
    cpus: Capacity
    mem: Capacity
    gpus: Capacity
    nodes: list[NodeGroup]  # the worst first
    queues: list[QueueLoad]
    waiting: dict[str, int]  # tasks by reason, the commonest first
    started: list[int]  # attempts in each of the last 60 seconds, the oldest first
    ended: list[int]
    stuck: int
    stuck_jobs: list[StuckJob]  # the first few


class Usage(TypedDict, total=False):
    """Answered with a UsagePage."""

    since: Required[float]
    until: Required[float]
    after: int


# Counts of jobs; then amounts multiplied by the seconds for which they were held in the period;
# then pairs of those, over the attempts that have ended and were measured.
SUMS = (
    *("jobs", "completed", "failed", "cancelled"),
    *("cpu", "gpu"),
    *("cpu_used", "cpu_measured", "mem_used", "mem_asked", "time_used", "time_asked"),
)


class UsageRow(TypedDict):
    names: dict[str, str]  # its user, account and queue
    sums: dict[str, float]  # by the names in SUMS
    waits: list[float]  # of the attempts that started in the period


class UsagePage(TypedDict):
    rows: list[UsageRow]
    next: int | None
