"""A whole cluster on this machine: `mesh up`, `mesh down` and `mesh status`."""
