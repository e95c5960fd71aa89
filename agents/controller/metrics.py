"""The controller's metrics. The loop pushes them, so a scrape never waits for it."""

from collections import Counter as Tally
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from agents.controller.core import stuck
from agents.controller.core.state import State
from mesh.daemon.metrics import DROPPED, SECONDS, TIMEOUTS, series
from mesh.model.nodes import Health
from mesh.model.states import ACTIVE, END_REASONS, WAITING

LOCK_WAIT = series(
    Histogram(
        "mesh_lock_wait_seconds",
        "The wait for a turn at the controller's state, or for the store's write lock.",
        ["class"],
        buckets=SECONDS,
    ),
    ["agents", "read", "list", "write", "store"],
)
COMMITS = Histogram("mesh_commit_seconds", "How long each commit took.", buckets=SECONDS)
STORE_FAILURES = Counter("mesh_store_failures", "Writes to the store that failed.")

_WRITABLE = Gauge("mesh_store_writable", "1 if the store takes writes.")
_JOBS = series(Gauge("mesh_jobs", "Live jobs and tasks.", ["state"]), sorted(WAITING | ACTIVE))
_STUCK = series(
    Gauge("mesh_jobs_stuck", "Jobs past the deadline of their state.", ["state"]),
    sorted(ACTIVE),
)
_NODES = series(Gauge("mesh_nodes", "Nodes, by health.", ["state"]), get_args(Health))
_COUNTERS = {
    "timeout": TIMEOUTS,
    "dropped": DROPPED,
    "submitted": {"": Counter("mesh_jobs_submitted", "Jobs and tasks submitted.")},
    "started": {"": Counter("mesh_jobs_started", "Attempts started.")},
    "ended": series(
        Counter("mesh_jobs_ended", "Jobs and tasks ended, by reason.", ["reason"]),
        [reason for reason, state in END_REASONS.items() if state],
    ),
    "requeued": series(
        Counter("mesh_jobs_requeued", "Jobs sent back to the queue, by reason.", ["reason"]),
        ["node_lost", "refused", "rerun"],
    ),
    "placement_dropped": {
        "": Counter("mesh_placements_dropped", "Placements that no longer held when checked.")
    },
}


def publish(state: State) -> None:
    for (name, label), count in state.counted.items():
        _COUNTERS[name][label].inc(count)
    state.counted.clear()
    _WRITABLE.set(not state.store_error)
    health = Tally[str](contact.health for contact in state.contacts.values())
    overdue = Tally[str](job.state for job in stuck.jobs(state))
    for gauges, counts in (_JOBS, state.census), (_STUCK, overdue), (_NODES, health):
        for label, gauge in gauges.items():
            gauge.set(counts[label])
