"""Listings and history, a bounded page at a time."""

from collections import Counter
from collections.abc import Iterator

from agents.controller.core import attempts, checks, clock, feed, targets, views
from agents.controller.core.state import State
from agents.controller.core.targets import PAGE
from mesh.model import limits, ranges
from mesh.model.jobs import Job
from mesh.model.states import ENDED
from mesh.protocol.requests import History, Listing, Page
from mesh.protocol.views import (
    EventPage,
    EventView,
    JobPage,
    JobView,
    StatusView,
    TracePage,
    TraceRow,
)


def jobs(state: State, ask: Listing) -> JobPage:
    if "ids" in ask:
        rows, following = _by_id(state, ask)
    else:
        [after] = targets.cursor(ask, 1)
        # A filter on an ended state can only mean ended jobs.
        ended = ask.get("ended") or not ENDED.isdisjoint(ask.get("states", []))
        if ask.get("stuck"):
            page = [state.jobs[n] for n in sorted(state.passing) if n > after][:PAGE]
        else:
            page = state.archive.jobs(after, PAGE) if ended else targets.live_page(state, after)
        rows = [row for job in targets.matching(state, page, ask) for row in _rows(state, job)]
        rows = [row for row in rows if ended or row["state"] not in ENDED]
        following = [page[-1].id] if len(page) == PAGE else []
    if states := ask.get("states"):
        rows = [row for row in rows if row["state"] in states]
    if ask.get("stuck"):
        rows = [row for row in rows if row["stuck"]]
    return JobPage(jobs=rows, next=following)


def _rows(state: State, job: Job) -> Iterator[JobView]:
    if job.tasks:
        yield from views.unstarted(state, targets.all_of(job))
    else:
        yield views.view(state, job)


def _by_id(state: State, ask: Listing) -> tuple[list[JobView], list[int]]:
    names = targets.ids(ask["ids"])
    first, after = targets.cursor(ask, 2)
    rows: list[JobView] = []
    room = PAGE
    for position in range(first, len(names)):
        if room <= 0:
            return rows, [position, 0]
        target = targets.resolve(state, names[position])
        wanted = any(targets.matching(state, [target.job], ask))
        if target.job.tasks is None:
            rows += [views.view(state, target.job)] if wanted else []
        else:
            rows += views.unstarted(state, target) if wanted and not after else []
            page = state.archive.jobs(after, room, target.job.id)
            chosen = [task for task in page if ranges.contains(target.tasks, task.index or 0)]
            rows += [views.view(state, task) for task in targets.matching(state, chosen, ask)]
            if len(page) == room:
                return rows, [position, page[-1].id]
            room -= len(page)
        room, after = room - 1, 0
    return rows, []


def history(state: State, ask: History) -> EventPage:
    job = targets.resolve(state, ask["id"]).job
    after = checks.number("a page's start", ask.get("after", 0), 0, limits.JOB_ID)
    events = state.archive.events(job.id, after, PAGE)
    following = events[-1].number if len(events) == PAGE else None
    if job.array is not None and not after:
        events = state.archive.events(job.array, 0, 1) + events  # its submission
    lines, at = [], 0.0
    for event in events:
        at = max(at, clock.to_wall(state.meta, event.at))
        lines.append(
            EventView(
                id=job.label,
                at=at,
                attempt=event.attempt,
                source=event.source,
                event=event.event,
                detail=event.detail,
            )
        )
    return EventPage(events=lines, next=following)


def trace(state: State, ask: Page) -> TracePage:
    after = checks.number("a page's start", ask.get("after", 0), 0, limits.JOB_ID)
    page = state.archive.jobs(after, PAGE)
    rows = [
        TraceRow(
            number=job.id,
            submitted_at=row["submitted_at"],
            started_at=row["started_at"],
            elapsed=row["elapsed"],
            cpus=row["cpus"],
            time_limit=row["time_limit"],
            user=row["user"],
        )
        for job in page
        if job.state in ENDED and job.attempts
        for row in [views.view(state, job)]
        if row["started_at"] is not None
    ]
    return TracePage(rows=rows, next=page[-1].id if len(page) == PAGE else None)


def stuck(state: State) -> Counter[str]:
    passing = (state.jobs[number] for number in state.passing)
    return Counter(job.state for job in passing if attempts.overdue(state, job))


def status(state: State) -> StatusView:
    return StatusView(
        epoch=state.epoch,
        store_error=state.store_error,
        scheduler=feed.scheduler_answers(state),
        stopping=state.stopping,
        nodes=dict(Counter(contact.health for contact in state.contacts.values())),
        jobs=dict(+state.census),
        stuck=stuck(state).total(),
    )
