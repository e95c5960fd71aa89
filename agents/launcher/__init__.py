"""Forks and reaps jobs for one node agent process, and outlives it. Standard library only."""
