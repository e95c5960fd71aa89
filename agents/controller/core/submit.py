"""Submit: check everything first, so that a refusal changes nothing."""

import posixpath
from typing import NamedTuple

from agents.controller.core import admission, checks, clock, dependencies, queueing
from agents.controller.core.state import State, digest, encode
from mesh.errors import DeniedError, InvalidError
from mesh.model import limits, patterns, ranges
from mesh.model.jobs import Attachment, Job, Spec, Tasks
from mesh.model.text import from_bytes
from mesh.protocol.messages import Caller
from mesh.protocol.requests import Submit


class Draft(NamedTuple):
    job: Job  # with no id yet
    spec: Spec


def draft(state: State, caller: Caller, host: str, ask: Submit) -> Draft:
    if state.owner not in (0, caller.uid):
        raise DeniedError("this cluster runs without root, so only for its owner. Start your own.")
    indexes, throttle = ranges.parse_array(ask["array"]) if "array" in ask else ((), 0)
    spec = _spec(state, caller, host, ask, ranges.size(indexes) or 1)
    job = Job(0, b"", "pending", state.now, state.now, not_before=spec.begin)
    if indexes:
        job.tasks = Tasks(indexes, throttle, pending=indexes)
    if ask.get("hold"):
        job.state = "held"
        if job.tasks:
            job.tasks.pending, job.tasks.held = (), indexes
    job.waits_for, job.waits_for_any = dependencies.read(state, job, ask.get("dependency", ""))
    return Draft(job, spec)


def submit(state: State, caller: Caller, host: str, ask: Submit) -> Job:
    job, spec = draft(state, caller, host, ask)
    state.add_blob(ask["environment"])
    if spec.script:
        state.add_blob(ask["script"])
    job.id, job.spec = state.new_id(), state.add_blob(encode(spec))
    state.keep(job, spec)
    state.count(job, +1)
    admission.enrol(state, spec.kind)
    held = " (held)" if job.state == "held" else ""
    state.record(job, caller.user, "submitted", f"to queue {spec.kind.queue} from {host}{held}")
    state.counted["submitted", ""] += ranges.size(job.tasks.indexes) if job.tasks else 1
    state.save(job)
    queueing.enter(state, job)
    return job


def _spec(state: State, caller: Caller, host: str, ask: Submit, tasks: int) -> Spec:
    argv = checks.strings("the command", ask["argv"], limits.ARGUMENT_BYTES)
    script = checks.data("the script", ask.get("script", b""), limits.SCRIPT_BYTES)
    if not script and not (argv and argv[0]):
        raise InvalidError("there is nothing to run. Give a script, or a command after --.")
    environment = checks.data("the environment", ask["environment"], limits.ENVIRONMENT_BYTES)
    room = limits.ENVIRONMENT_BYTES - len(environment)
    variables = checks.strings("what --env adds", ask.get("variables", []), room)
    if not all(variable.find(b"=") > 0 for variable in variables):
        raise InvalidError("a variable has no name or no value. Write it as NAME=VALUE.")
    cwd = checks.path("the folder", ask["cwd"])
    if not cwd.startswith(b"/"):
        raise InvalidError("the job's folder must be an absolute path.")
    channel = checks.data("the channel", ask.get("channel", b""), 16)
    begin = checks.moment("the begin time", ask.get("begin", 0))
    rlimits = ask.get("rlimits", {})
    checks.number("the number of resource limits", len(rlimits), 0, 32)
    usual_name = "script" if script else from_bytes(posixpath.basename(argv[0]))[:200]
    return Spec(
        name=checks.text("the name", ask.get("name") or usual_name),
        uid=caller.uid,
        gid=caller.gid,
        kind=admission.admit(state, caller, ask, tasks),
        argv=argv,
        cwd=cwd,
        environment=digest(environment),
        script=digest(script) if script else b"",
        variables=variables,
        input=checks.path("the input's path", ask.get("input", b"")),
        output=checks.path("the output's path", ask.get("output", b""))
        or (b"" if channel else patterns.DEFAULT_OUTPUT),
        error=checks.path("the error's path", ask.get("error", b"")),
        truncate=ask.get("truncate", False),
        umask=checks.number("the umask", ask.get("umask", 0o022), 0, 0o777),
        rlimits=tuple(
            (checks.word("a resource limit", name), checks.number(name, soft, -1, 2**63 - 1))
            for name, soft in sorted(rlimits.items())
        ),
        # What a command has already streamed can't be taken back.
        requeue=ask.get("requeue", True) and not channel,
        nice=checks.amount("nice", ask.get("nice", 0)),
        begin=clock.from_wall(state.meta, begin) if begin else 0.0,
        comment=checks.text("the comment", ask.get("comment", "")),
        host=host,
        attachment=Attachment(host, channel) if channel else None,
    )
