"""The controller: the truth about jobs, nodes, queues and usage, and the store's only writer."""
