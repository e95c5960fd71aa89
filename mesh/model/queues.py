"""Queues and reservations. For every default and limit, 0 means none."""

from functools import lru_cache

from mesh.model.nodes import Node
from mesh.model.record import Value


class Queue(Value, frozen=True):
    name: str
    default: bool = False  # takes the jobs that name no queue
    enabled: bool = True  # accepts jobs
    started: bool = True  # runs them
    priority: int = 0  # higher goes first
    nodes: tuple[str, ...] = ()  # empty for all; they needn't have joined yet
    features: tuple[str, ...] = ()  # its nodes must have all of these
    routes: tuple[str, ...] = ()  # sends each job on to the first of these that admits it
    default_time: int = 0
    default_cpus: int = 0
    default_mem: int = 0  # a node
    default_mem_per_cpu: int = 0
    min_time: int = 0  # a job with no time limit, or that reserves no memory, passes its minimum
    min_nodes: int = 0
    min_cpus: int = 0
    min_mem: int = 0
    max_time: int = 0
    max_nodes: int = 0
    max_cpus: int = 0  # these three are a job's totals
    max_mem: int = 0
    max_gpus: int = 0
    users: tuple[str, ...] = ()  # who may submit: anyone, if all three are empty
    groups: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    max_running: int = 0  # an array's tasks count one each, here and below
    max_running_per_user: int = 0
    max_running_per_account: int = 0
    max_queued: int = 0  # jobs that haven't ended; more are refused
    max_queued_per_user: int = 0
    max_queued_per_account: int = 0
    labels: tuple[str, ...] = ()  # NAME=VALUE, kept for a dialect; they change nothing

    def has(self, node: Node) -> bool:
        named = not self.nodes or node.name in _named(self)
        return named and all(feature in node.features for feature in self.features)


@lru_cache(maxsize=256)
def _named(queue: Queue) -> frozenset[str]:
    return frozenset(queue.nodes)


class Reservation(Value, frozen=True):
    """Nodes set aside from `start` to `end`, on the cluster's clock.

    Other jobs start on them only if they will end by `start`. With no users or accounts it is for
    maintenance. Otherwise their jobs may use the nodes too, and those that name the reservation
    run only inside it.
    """

    name: str
    nodes: tuple[str, ...]
    start: float
    end: float | None = None  # None until it is deleted
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    reason: str = ""
    author: str = ""

    def admits(self, user: str, account: str) -> bool:
        return user in self.users or account in self.accounts
