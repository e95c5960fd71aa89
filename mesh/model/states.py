"""A job's states, the moves between them, and the named reasons for every wait and end."""

from typing import Literal

JobState = Literal[
    "pending",
    "held",
    "starting",
    "running",
    "stopping",
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "node_lost",
]

WAITING: frozenset[JobState] = frozenset({"pending", "held"})
ACTIVE: frozenset[JobState] = frozenset({"starting", "running", "stopping"})
# Worst first: an array ends in the worst state of its tasks.
ENDS: tuple[JobState, ...] = (
    "failed",
    "out_of_memory",
    "node_lost",
    "timeout",
    "cancelled",
    "completed",
)
ENDED: frozenset[JobState] = frozenset(ENDS)

MOVES: dict[JobState, frozenset[JobState]] = {
    "pending": frozenset({"held", "starting", "cancelled"}),
    "held": frozenset({"pending", "cancelled"}),
    # A short job's end can overtake the report of its start.
    "starting": ENDED | WAITING | {"running", "stopping"},
    "running": ENDED | WAITING | {"stopping"},
    "stopping": ENDED | WAITING,
    **dict.fromkeys(ENDS, frozenset({"pending"})),  # only by a rerun
}

# Why a job waits, with the words used when nothing more exact is known. The controller names the
# first six and the scheduler the rest.
WAIT_REASONS = {
    "held": "held",
    "dependency": "waiting for another job",
    "begin": "waiting for its begin time",
    "throttle": "its array runs as many tasks as it may",
    "scheduling": "waiting for the scheduler",
    "requeue_limit": "held after too many requeues",
    "resources": "waiting for free resources",
    "priority": "waiting behind jobs of higher priority",
    "limit": "held back by a limit on running jobs",
    "reservation": "its nodes are reserved",
    "queue_stopped": "its queue is stopped",
    "nodes_unavailable": "the nodes it needs are out of service",
    "impossible": "no nodes could run it, even if idle",
}

# Why an attempt ended, and the state that leaves its job in. None sends the job back to the queue.
END_REASONS: dict[str, JobState | None] = {
    "success": "completed",
    "exit_code": "failed",
    "signal": "failed",
    "launch_failed": "failed",  # the user's doing: a bad command, folder or output
    "launcher_died": "failed",
    "time_limit": "timeout",
    "out_of_memory": "out_of_memory",
    "cancelled": "cancelled",
    "shutdown": "cancelled",
    "detached": "cancelled",  # its `mesh run` went away
    "dependency_failed": "cancelled",
    "reservation_ended": "cancelled",
    "node_lost": "node_lost",  # requeued instead, where the job allows it
    "refused": None,  # the node's doing, before anything of the job ran
    "rerun": None,
}

_ENDINGS = {
    "failed": "failed",
    "cancelled": "was cancelled",
    "timeout": "timed out",
    "out_of_memory": "ran out of memory",
    "node_lost": "lost a node",
}


def ending(state: str, reason: str) -> str:
    """What follows "job 12" for one that didn't complete, saying nothing twice."""
    how, reason = _ENDINGS[state], reason.rstrip(".")
    if reason.startswith(how):
        return reason
    if reason.startswith("cancelled"):
        return f"was {reason}"
    return f"{how}: {reason}" if reason else how
