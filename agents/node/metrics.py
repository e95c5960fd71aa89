"""A node agent's metrics of its host and its launcher. Each is read by the scrape that wants it."""

import os

import psutil
from prometheus_client import Gauge, ProcessCollector

_LOAD = Gauge("mesh_host_load_ratio", "The host's load over a minute, for each of its CPUs.")
_LOAD.set_function(lambda: os.getloadavg()[0] / (os.cpu_count() or 1))
_MEMORY = Gauge("mesh_host_memory_used_ratio", "The share of the host's memory that is in use.")
_MEMORY.set_function(lambda: psutil.virtual_memory().percent / 100)


class _Launcher:
    pid = 0  # no such process, and so no series


def watch_launcher(pid: int) -> None:
    _Launcher.pid = pid


# It holds the jobs' pipes, so it is the first to run out of descriptors.
ProcessCollector("mesh_launcher", lambda: _Launcher.pid)
