"""What a command can ask of the controller, in Unix times, bytes and seconds."""

from typing import Literal, Required, TypedDict


class GroupAsk(TypedDict, total=False):
    """See `mesh.model.resources.Group`. The queue fills in `cpus` and `mem` where absent."""

    count: int
    names: list[str]
    cpus: int
    mem: int
    mem_per_cpu: int
    gpus: int
    gpu_type: str
    features: list[list[str]]
    tasks: int


class LooseAsk(TypedDict, total=False):
    """See `mesh.model.resources.Loose`."""

    tasks: Required[int]
    cpus: int
    mem: int
    gpus: int
    max_nodes: int


class Submit(TypedDict, total=False):
    """Answered with a JobView; or, as the verb "dry_run", with a WhyView and no job."""

    argv: Required[list[bytes]]  # the command, or the script's arguments
    cwd: Required[bytes]  # absolute
    environment: Required[bytes]  # NAME=VALUE entries, each followed by a NUL
    script: bytes
    variables: list[bytes]  # NAME=VALUE
    name: str
    queue: str
    account: str
    reservation: str
    groups: list[GroupAsk]
    loose: LooseAsk
    exclusive: bool
    exclude: list[str]
    time: int  # 0 for no limit
    array: str  # such as 1-1000%50
    input: bytes  # patterns: see `mesh.model.patterns`
    output: bytes
    error: bytes
    truncate: bool
    umask: int
    rlimits: dict[str, int]  # soft limits by name, such as STACK; -1 for none
    hold: bool
    requeue: bool
    nice: int
    begin: float
    dependency: str  # as Slurm writes it: afterok:12:13,singleton
    comment: str
    channel: bytes  # of the command's AttachFrame
    utc_offset: int  # the caller's time zone, for a dry run's words


class Listing(TypedDict, total=False):
    """Answered with a JobPage. Jobs named by id are listed even if they have ended."""

    ids: list[str]
    ended: bool
    stuck: bool
    user: str
    queue: str
    name: str
    states: list[str]
    after: list[int]  # the `next` of the page before


class One(TypedDict, total=False):
    """For "job" (a JobView), "show" (a JobDetail) and "why" (a WhyView). An array is summed up."""

    id: Required[str]
    utc_offset: int


class History(TypedDict, total=False):
    """Answered with an EventPage."""

    id: Required[str]
    after: int


class Wait(TypedDict):
    """Answered with a Progress, once all have ended or after `linger` seconds."""

    ids: list[str]
    linger: float


class Change(TypedDict, total=False):
    """For "cancel", "hold", "release" and "rerun". Answered with a Changed.

    Without `ids` it takes the live jobs of `user` that match the filters, a page at a time.
    """

    ids: list[str]
    user: str
    queue: str
    name: str
    states: list[str]
    after: list[int]


class Update(TypedDict, total=False):
    """Change a waiting job. Answered with a JobView."""

    id: Required[str]
    name: str
    queue: str
    account: str
    comment: str
    cpus: int
    mem: int
    gpus: int
    nodes: int
    time: int
    nice: int
    boost: int  # operators only
    begin: float  # 0 for now
    dependency: str  # "" for none
    throttle: int


class NodeChange(TypedDict, total=False):
    """Answered with a list of the NodeViews changed."""

    action: Required[Literal["drain", "resume", "set", "remove"]]
    names: Required[list[str]]
    reason: str
    features: list[str]


class QueueChange(TypedDict):
    """Answered with a list of all queues: the fields of `Queue`, plus `running` and `queued`."""

    action: Literal["create", "set", "delete"]
    name: str
    fields: dict[str, bool | int | list[str]]  # of `mesh.model.queues.Queue`


class AccountChange(TypedDict, total=False):
    """Edit an account or, given `user`, that user within it. Answered with a list of ShareViews."""

    action: Required[Literal["add", "set", "remove"]]
    account: Required[str]
    user: str
    parent: str
    shares: int
    usage: float  # a user's, in CPU seconds
    default: bool  # make it the user's default account


class ReservationChange(TypedDict, total=False):
    """Answered with a list of all ReservationViews."""

    action: Required[Literal["create", "delete"]]
    name: Required[str]
    nodes: list[str]  # empty for all
    start: float  # absent for now
    end: float
    duration: int
    users: list[str]
    accounts: list[str]
    reason: str


class Page(TypedDict, total=False):
    """For "trace", which is answered with a TracePage."""

    after: int


class Nothing(TypedDict):
    pass


# Classes take turns at the controller, so that none starves another. Writes need a key.
Class = Literal["read", "list", "write"]

VERBS: dict[str, tuple[Class, type]] = {
    "submit": ("write", Submit),
    "cancel": ("write", Change),
    "hold": ("write", Change),
    "release": ("write", Change),
    "rerun": ("write", Change),
    "update": ("write", Update),
    "change_nodes": ("write", NodeChange),
    "change_queue": ("write", QueueChange),
    "change_account": ("write", AccountChange),
    "change_reservation": ("write", ReservationChange),
    "shutdown": ("write", Nothing),  # start nothing more and cancel what runs; a StatusView
    "dry_run": ("read", Submit),
    "job": ("read", One),
    "show": ("read", One),
    "why": ("read", One),
    "history": ("read", History),
    "wait": ("read", Wait),
    "status": ("read", Nothing),  # a StatusView
    "queues": ("read", Nothing),
    "reservations": ("read", Nothing),
    "jobs": ("list", Listing),
    "nodes": ("list", Nothing),  # a list of NodeViews
    "shares": ("list", Nothing),  # a list of ShareViews, depth-first
    "trace": ("list", Page),
}
