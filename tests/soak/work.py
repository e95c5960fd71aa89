"""The soak's jobs. Each attempt appends its number to the job's own marker file."""

import time
from dataclasses import dataclass

from mesh import Client
from mesh.errors import UnavailableError

_PATIENCE = 120.0


@dataclass
class Submission:
    key: str  # also the job's name, by which a duplicate would show
    tasks: int  # 0 for a plain job
    seconds: float
    exit_code: int
    requeue: bool
    id: str = ""  # once acknowledged
    tries: int = 0

    @property
    def labels(self):
        return [f"{self.id}_{n}" for n in range(1, self.tasks + 1)] or [self.id]


def plan(random, name, jobs):
    """About half of them as arrays' tasks."""
    submissions = []
    while jobs:
        tasks = min(jobs, random.randint(10, 40)) if random.random() < 0.04 else 0
        submissions.append(
            Submission(
                key=f"{name}-{len(submissions)}",
                tasks=tasks,
                seconds=random.choice([0, 0, 0.02, 0.2]),
                exit_code=random.choice([0, 0, 0, 3]),
                requeue=random.random() < 0.9,
            )
        )
        jobs -= tasks or 1
    return submissions


def submit(cluster, submissions):
    """With a time-out shorter than most faults, so that keys are really needed."""
    client = Client(cluster.folder, timeout=1)
    for each in submissions:
        pause = f"sleep {each.seconds}; " if each.seconds else ""
        script = f'echo "$MESH_ATTEMPT" >> "$MESH_JOB_ID"; {pause}exit {each.exit_code}'
        deadline = time.monotonic() + _PATIENCE
        while not each.id:
            each.tries += 1
            try:
                each.id = client.submit(
                    ["sh", "-c", script],
                    key=each.key,
                    name=each.key,
                    array=f"1-{each.tasks}" if each.tasks else None,
                    requeue=each.requeue,
                    chdir=cluster.work,
                    output="/dev/null",
                ).id
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
