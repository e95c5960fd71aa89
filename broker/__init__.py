"""Routes messages by name, and vouches for their senders. It knows nothing of jobs."""
