"""`python -m mesh` is the `mesh` command."""

import sys

from mesh.cli.main import main

sys.exit(main())
