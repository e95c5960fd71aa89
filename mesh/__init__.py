"""jobmesh: a batch system for a lab's cluster."""

__version__ = "0.1.0"
