"""Slurm's commands, as of its release 22.05."""

CLUSTER = "mesh"
VERSION = "22.05.8"
QOS = "normal"  # every job's, since queues do that work here
