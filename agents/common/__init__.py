"""What the agents share: the service loop, and the front that serves the local socket."""
