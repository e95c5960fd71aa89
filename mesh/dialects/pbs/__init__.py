"""Torque's commands, `#PBS` directives and `PBS_*` variables."""

# What follows the dot in a job's id. It is fixed, so that an id reads the same on every host.
SERVER = "mesh"


def job_id(number: int, task: int | str | None = None) -> str:
    """`7.mesh`; with a task, `7[3].mesh`, or `7[].mesh` for the empty one, which is the array."""
    return f"{number}{'' if task is None else f'[{task}]'}.{SERVER}"
