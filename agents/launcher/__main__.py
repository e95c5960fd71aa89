"""Started as `python -I -S __main__.py FOLDER`, so nothing has put the package on the path."""

import os
import sys

if __name__ == "__main__":
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    # Last, because an installed package's root holds whatever else the user has installed.
    sys.path.append(root)

    from agents.launcher.service import main

    sys.exit(main(sys.argv[1:]))
