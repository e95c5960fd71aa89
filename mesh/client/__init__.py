"""The Python API, on which every command is built.

Commands start on every keystroke of a busy script, so these modules import `typing` and the
protocol's shapes only for the type checker.
"""

from mesh.client.api import Client
from mesh.client.results import Event, Job, Node, Why

__all__ = ["Client", "Event", "Job", "Node", "Why"]
