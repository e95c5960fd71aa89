"""The login agent: the local socket, for a host that runs no jobs."""
