"""`mesh-agent ROLE`."""

import argparse
import sys
from functools import partial
from importlib import import_module


def main() -> int:
    if sys.argv[1:2] == ["replay"]:
        from agents.scheduler import replay

        return replay.main(sys.argv[2:])

    from mesh.daemon import process

    parser = argparse.ArgumentParser(
        prog="mesh-agent", description="Run one of a cluster's agents. `mesh up` does this for you."
    )
    parser.add_argument("role", choices=["controller", "scheduler", "login", "node"])
    parser.add_argument("--nodes", metavar="HOSTS", help="the nodes that a node agent serves")
    parser.add_argument("--name", help="the process's name (default: its role)")
    process.add_options(parser)
    args = parser.parse_args()
    if (args.role == "node") != bool(args.nodes):
        parser.error("a node agent needs --nodes, and no other takes it")
    name = args.name or args.role
    service = import_module(f"agents.{args.role}.service").serve
    if args.role == "node":
        service = partial(service, hosts=args.nodes)
    return process.run(name, args, service)


if __name__ == "__main__":
    sys.exit(main())
