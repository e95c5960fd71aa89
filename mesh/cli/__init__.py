"""The `mesh` command: a file for each verb.

A verb's module has `configure(parser)` and `run(args) -> int`, and its docstring is its help.
"""
