"""What is free on a node, and what that is enough for."""

from msgspec import Struct

from mesh.model.nodes import Node
from mesh.model.resources import Group, Loose, Slot


class Room(Struct, frozen=True, gc=False):
    """What is free on a node."""

    node: Node
    cpus: int
    mem: int
    gpus: tuple[int, ...]  # indexes, in the order to hand them out
    jobs: int = 0

    @classmethod
    def idle(cls, node: Node) -> "Room":
        return cls(node, node.cpus, node.mem, tuple(range(len(node.gpus))))

    def less(self, slot: Slot) -> "Room":
        gpus = tuple(at for at in self.gpus if at not in slot.gpus) if slot.gpus else self.gpus
        return Room(self.node, self.cpus - slot.cpus, self.mem - slot.mem, gpus, self.jobs + 1)

    def plus(self, slot: Slot) -> "Room":
        gpus = self.gpus
        if slot.gpus:  # The node may have come back with fewer.
            gpus = tuple(at for at in slot.gpus if at < len(self.node.gpus)) + gpus
        return Room(self.node, self.cpus + slot.cpus, self.mem + slot.mem, gpus, self.jobs - 1)

    def gpus_of(self, gpu_type: str) -> tuple[int, ...]:
        if not gpu_type:
            return self.gpus
        return tuple(at for at in self.gpus if self.node.gpus[at] == gpu_type)


def has_features(node: Node, group: Group) -> bool:
    return not group.features or any(
        all(feature in node.features for feature in choice) for choice in group.features
    )


def suits(room: Room, group: Group) -> bool:
    return (
        room.cpus >= group.cpus
        and (not group.mem or room.mem >= group.mem)
        and (not group.gpus or len(room.gpus_of(group.gpu_type)) >= group.gpus)
        and (not group.features or has_features(room.node, group))
    )


def capacity(room: Room, base: Group, loose: Loose) -> int:
    """How many loose tasks the room takes, after the cost of using the node at all."""
    if not suits(room, base):
        return 0
    most = loose.tasks
    if loose.cpus:
        most = min(most, (room.cpus - base.cpus) // loose.cpus)
    if loose.mem:
        most = min(most, (room.mem - base.mem) // loose.mem)
    if loose.gpus:
        most = min(most, (len(room.gpus_of(base.gpu_type)) - base.gpus) // loose.gpus)
    return max(most, 0)
