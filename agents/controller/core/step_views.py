"""Steps as callers see them."""

from agents.controller.core import checks, clock, reasons, targets
from agents.controller.core.state import State
from agents.controller.core.targets import PAGE
from mesh.errors import NotFoundError
from mesh.model import limits
from mesh.model.jobs import Job, Outcome, Step
from mesh.model.resources import Allocation
from mesh.model.states import END_REASONS, ENDED
from mesh.protocol.requests import Steps
from mesh.protocol.views import SlotView, StepPage, StepView


def slots(allocation: Allocation) -> list[SlotView]:
    return [
        SlotView(node=slot.node, cpus=slot.cpus, mem=slot.mem, gpus=[*slot.gpus], tasks=slot.tasks)
        for slot in allocation
    ]


def state_of(step: Step) -> str:
    if step.ended_at is not None and step.outcome:
        return END_REASONS[step.outcome.code] or (
            "failed" if step.outcome.code == "refused" else "cancelled"
        )
    if step.stop or not step.slots:
        return "stopping" if step.stop else "pending"
    return "starting" if step.started_at is None else "running"


def status(state: State, job: Job, number: int) -> str:
    step = _find(state, job, number)
    return state_of(step) if step else job.state if job.state in ENDED else "pending"


def _find(state: State, job: Job, number: int) -> Step | None:
    """None for the first step of a job that hasn't come to it."""
    step = state.find_step(job.id, job.attempt, number)
    first = number == 0 and state.spec(job).step and not job.tasks
    if step is None and not first:
        raise NotFoundError(f"job {job.label} has no step {number}. `mesh show` lists its steps.")
    # An attempt that was refused is made again, and its first step with it.
    stop = job.current and job.current.stop
    return None if first and stop and stop.code == "refused" else step


def named(state: State, job: Job, number: int) -> StepView:
    if step := _find(state, job, number):
        return view(state, job, step)
    spec = state.spec(job)
    row = view(state, job, Step(job.id, job.attempt, number, b"", job.submitted_at), spec.name)
    row["state"], row["exit_code"] = status(state, job, number), job.exit_code
    row["reason_code"], row["reason"] = reasons.of(state, job, job.state)
    if job.state == "starting":
        row["reason_code"], row["reason"] = "resources", row["reason"] or "its job is starting"
    return row


def view(state: State, job: Job, step: Step, name: str = "") -> StepView:
    over = step.ended_at is not None
    outcome = (step.outcome if over else step.stop) or Outcome("")
    if not (over or step.slots):
        outcome = Outcome("resources", "waiting for CPUs that other steps of its job hold")
    began = step.started_at or (step.placed_at if over and outcome.elapsed else None)
    started_at = began and clock.to_wall(state.meta, began)
    return StepView(
        id=f"{job.label}.{step.number}",
        job=job.id,
        attempt=step.attempt,
        step=step.number,
        name=name or state.step_spec(step).name,
        state=state_of(step),
        reason=outcome.reason,
        reason_code=outcome.code,
        exit_code=outcome.exit_code if over else None,
        signal=outcome.signal if over else None,
        slots=slots(step.slots),
        started_at=started_at,
        ended_at=step.ended_at and max(clock.to_wall(state.meta, step.ended_at), started_at or 0),
        elapsed=outcome.elapsed if over else state.now - (began or state.now),
        cpu_time=outcome.cpu_time,
        peak_mem=outcome.peak_mem,
    )


def listing(state: State, ask: Steps) -> StepPage:
    numbers = ask["jobs"]
    checks.number("the number of ids in one request", len(numbers), 0, limits.IDS_PER_REQUEST)
    first, attempt, start = targets.cursor(ask, 3)
    rows: list[StepView] = []
    room = PAGE
    for position in range(first, len(numbers)):
        job = state.find(checks.number("a job's id", numbers[position], 0, limits.JOB_ID))
        if job and any(each.steps for each in job.attempts):
            attempt = attempt or (1 if ask.get("all_attempts") else len(job.attempts))
            for step in state.archive.steps(job.id, attempt, start, PAGE + 1):
                if room <= 0:
                    return StepPage(steps=rows, next=[position, step.attempt, step.number])
                rows.append(view(state, job, step))
                room -= 1 + len(step.slots) // 10
        attempt = start = 0
    return StepPage(steps=rows, next=[])
