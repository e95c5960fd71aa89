"""Slurm's commands, as of its release 22.05."""

CLUSTER = "mesh"
VERSION = "22.05.8"
