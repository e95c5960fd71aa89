"""What this host has to offer, unless the settings say otherwise."""

import os
from glob import glob

from mesh.protocol.messages import Inventory
from mesh.settings import Settings


def inventory(settings: Settings, containment: str) -> Inventory:
    with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        boot = file.read().strip()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    gpus = len(glob("/dev/nvidia[0-9]*")) if settings.gpus is None else settings.gpus
    return Inventory(
        boot=boot,
        cpus=settings.cpus or len(os.sched_getaffinity(0)),
        mem=settings.mem or memory,
        gpus=("",) * gpus,
        containment=containment,
    )
