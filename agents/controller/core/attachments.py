"""A job that belongs to a waiting command is cancelled once that command is gone."""

from agents.controller.core import cancel, targets
from agents.controller.core.state import State
from mesh.model.jobs import Outcome
from mesh.protocol.messages import Hail


def hail(state: State, host: str, message: Hail) -> None:
    if not message.channels and not message.closed:
        return
    present, closed = set(message.channels), set(message.closed)
    for number in list(state.attached):
        attachment = state.spec(state.jobs[number]).attachment
        if attachment and attachment.host == host:
            if attachment.channel in closed:
                _detach(state, number, "its `mesh run` ended")
            elif attachment.channel in present:
                state.attached[number] = state.listening


def tick(state: State) -> None:
    patience = state.settings.detach_after
    for number in [n for n, seen in state.attached.items() if state.listening - seen > patience]:
        _detach(state, number, f"its `mesh run` wasn't heard from for {patience:.0f} s")


def _detach(state: State, number: int, cause: str) -> None:
    del state.attached[number]
    why = Outcome("detached", f"cancelled because {cause}")
    cancel.withdraw(state, targets.all_of(state.jobs[number]), why, "controller")
