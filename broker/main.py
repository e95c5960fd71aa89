"""`mesh-broker`."""

import argparse
import sys

from broker.service import serve
from mesh.daemon import process
from mesh.protocol import BROKER


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="mesh-broker", description="Run a cluster's broker. `mesh up` does this for you."
    )
    process.add_options(parser)
    return process.run(BROKER, parser.parse_args(), serve)


if __name__ == "__main__":
    sys.exit(main())
