import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.slow
def test_cases_recorded_from_slurm(slurm):
    done = slurm.run(sys.executable, HERE / "run_slurm.py", HERE / "slurm.json", status=None)
    assert done.stdout == "51 passed, 0 failed\n"
