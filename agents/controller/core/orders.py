"""Orders to nodes. A node that hasn't reported in full gets none: its report brings them."""

from agents.controller.core.state import Contact, State
from mesh.model import hostlist, patterns
from mesh.model.jobs import Attempt, Job, Spec
from mesh.protocol.messages import Launch, Orders, Stop

_ORDERS_BYTES = 4 << 20
_HEARTBEATS_A_SECOND = 1000  # from all nodes together
_SHUTDOWN_GRACE = 5.0


def interval(state: State) -> float:
    """Between a node's heartbeats."""
    stretched = max(state.settings.heartbeat, len(state.nodes) / _HEARTBEATS_A_SECOND)
    return min(stretched, state.settings.node_lost_after / 6)


def new(state: State, node: str, session: int, clock: float) -> Orders:
    state.serial += 1
    # The node can't be given up sooner than this after the report that it made at `clock`.
    lease = clock + state.settings.node_lost_after
    orders = Orders(state.meta.cluster, state.epoch, state.serial, session, interval(state), lease)
    state.letters.append((node, orders))
    return orders


def current(state: State, node: str) -> Orders:
    """This turn's orders to a node, to add to."""
    contact = state.contacts[node]
    if contact.orders is None or contact.orders_size > _ORDERS_BYTES:
        contact.orders, contact.orders_size = new(state, node, contact.session, contact.clock), 0
        state.ordered.append(contact)
    return contact.orders


def send(state: State, job: Job) -> None:
    """Send, or send again, what a starting or stopping job waits for."""
    attempt = job.attempts[-1]
    node = attempt.slots[0].node
    contact = state.contacts[node]
    state.passing[job.id].sent = state.listening
    if not contact.session:
        return
    orders = current(state, node)
    if attempt.stop:
        grace = state.settings.kill_wait
        if state.stopping:
            grace = min(grace, _SHUTDOWN_GRACE)
        orders.stops.append(Stop(job.id, attempt.number, grace))
    else:
        orders.launches.append(_launch(state, contact, job, attempt))


def path_fields(job: Job, spec: Spec) -> dict[bytes, str]:
    """What `patterns.expand` can fill in so far."""
    fields = {b"x": spec.name, b"u": spec.kind.user, b"A": str(job.array or job.id)}
    if job.tasks is None:
        fields |= {b"i": job.label, b"j": str(job.id), b"a": str(job.index or 0)}
    if job.attempts:
        fields[b"N"] = job.attempts[-1].slots[0].node
    return fields


def _launch(state: State, contact: Contact, job: Job, attempt: Attempt) -> Launch:
    spec, slot = state.spec(job), attempt.slots[0]
    if len(contact.blobs) > 64:
        contact.blobs.clear()
    unsent = [
        name for name in (spec.environment, spec.script) if name and name not in contact.blobs
    ]
    contact.blobs.update(unsent)
    blobs = {name: state.blob(name) for name in unsent}
    variables = (b"PWD=" + spec.cwd, *spec.variables, *_variables(job, spec, attempt))
    contact.orders_size += 20_000 + sum(map(len, (*blobs.values(), *spec.argv, *variables)))
    fields = path_fields(job, spec)
    return Launch(
        job=job.id,
        attempt=attempt.number,
        user=spec.kind.user,
        uid=spec.uid,
        gid=spec.gid,
        argv=spec.argv,
        cwd=spec.cwd,
        environment=spec.environment,
        variables=variables,
        input=patterns.expand(spec.input, spec.cwd, fields),
        output=patterns.expand(spec.output, spec.cwd, fields),
        error=patterns.expand(spec.error, spec.cwd, fields),
        umask=spec.umask,
        rlimits=spec.rlimits,
        time_limit=spec.kind.time_limit,
        kill_wait=state.settings.kill_wait,
        cpus=slot.cpus,
        mem=slot.mem,
        script=spec.script,
        truncate=spec.truncate,
        attachment=spec.attachment,
        blobs=blobs,
    )


def _variables(job: Job, spec: Spec, attempt: Attempt) -> list[bytes]:
    slot = attempt.slots[0]
    nodes = [each.node for each in attempt.slots]
    values = {
        "MESH_JOB_ID": job.label,
        "MESH_JOB_NUMBER": job.id,
        "MESH_JOB_NAME": spec.name,
        "MESH_ATTEMPT": attempt.number,
        "MESH_QUEUE": spec.kind.queue,
        "MESH_NODE": slot.node,
        "MESH_NODES": hostlist.compress(nodes) if len(nodes) > 1 else slot.node,
        "MESH_CPUS": slot.cpus,
        # Unset outside an array, or a job submitted by a task would inherit them.
        "MESH_ARRAY_ID": job.array,
        "MESH_ARRAY_INDEX": job.index,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, slot.gpus)),
    }
    return [(name if v is None else f"{name}={v}").encode() for name, v in values.items()]
