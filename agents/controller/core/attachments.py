"""A job or a step that belongs to a waiting command is cancelled once that command is gone."""

from agents.controller.core import cancel, targets
from agents.controller.core.state import State
from mesh.model.jobs import Attachment, Outcome
from mesh.protocol.messages import NO_STEP, Hail


def hail(state: State, host: str, message: Hail) -> None:
    if not message.channels and not message.closed:
        return
    present, closed = set(message.channels), set(message.closed)
    for key in list(state.attached):
        if key in state.attached and (attachment := _of(state, *key)) and attachment.host == host:
            if attachment.channel in closed:
                _detach(state, key, "its command ended")
            elif attachment.channel in present:
                state.attached[key] = state.listening
                if key[0] in state.unvouched:
                    state.unvouched.remove(key[0])
                    tasks = state.tasks.get(key[0], {}).values()
                    state.touched |= dict.fromkeys([key[0], *(task.id for task in tasks)])


def _of(state: State, job: int, step: int) -> Attachment | None:
    if step == NO_STEP:
        return state.spec(state.jobs[job]).attachment
    return state.step_spec(state.steps[job][step]).attachment


def tick(state: State) -> None:
    patience = state.settings.detach_after
    for key in [key for key, seen in state.attached.items() if state.listening - seen > patience]:
        _detach(state, key, f"its command wasn't heard from for {patience:.0f} s")


def _detach(state: State, key: tuple[int, int], cause: str) -> None:
    if state.attached.pop(key, None) is not None:
        target = targets.all_of(state.jobs[key[0]])
        target = target if key[1] == NO_STEP else target._replace(step=key[1])
        cancel.withdraw(
            state, target, Outcome("detached", f"cancelled because {cause}"), "controller"
        )
