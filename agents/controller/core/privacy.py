"""What only a job's owner and operators may see. Reasons cite paths and commands in quotes."""

import re
from typing import Any

from agents.controller.core import targets
from agents.controller.core.state import State
from mesh.model.jobs import Job, Spec
from mesh.protocol.messages import Caller

# To the last quote, since a path may hold one; or to the end, where the text was cut short.
_CITED = re.compile(r'".*"|".*', re.DOTALL)
_PRIVATE_LABELS = ("command", "submit_args", "Variable_List")


def may_see(state: State, caller: Caller, job: Job) -> bool:
    return state.is_operator(caller) or state.owns(caller, job)


def public_labels(spec: Spec) -> dict[str, str]:
    return {k: v for k, v in spec.labels if k not in _PRIVATE_LABELS and "/" not in v}


def screen(state: State, caller: Caller, view: Any) -> None:
    """Blank what another's job cites, in any view of jobs, steps or events, or page of them."""
    if not isinstance(view, dict) or state.is_operator(caller):
        return
    rows = [view] if "id" in view else view.get("jobs") or view.get("steps") or view.get("events")
    for row in rows if isinstance(rows, list) else ():
        parts = [row, *row.get("attempts", ())]
        if row.get("state") == "pending":
            del parts[0]  # the scheduler's words, which cite nothing of the job's
        places: list[tuple[Any, Any]] = [
            (part, key) for part in parts for key in ("reason", "detail") if key in part
        ]
        places += [(p["lines"], n) for p in parts for n in range(len(p.get("lines", ())))]
        places = [(holder, key) for holder, key in places if '"' in holder[key]]
        if places and row["id"] and not may_see(state, caller, _job(state, row["id"])):
            for holder, key in places:
                holder[key] = _CITED.sub('"..."', holder[key])


def _job(state: State, label: str) -> Job:
    """For an array's tasks, the array, which has the same owner."""
    number = re.split("[_.]", label)[0]
    return targets.resolve(state, number).job
