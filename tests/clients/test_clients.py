"""Real clients, unchanged, on our commands. `make test-clients` installs them and runs this."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import need

HERE = Path(__file__).parent
VENV = Path(os.environ.get("CLIENTS_VENV", HERE.parents[1] / ".venv-clients")).absolute()

pytestmark = [pytest.mark.clients, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def check(start_module_cluster):
    cluster = start_module_cluster("--nodes", 3, "--cpus", 8, "--mem", "16G", "--gpus", 1)
    path = f"{cluster.folder / 'bin'}:{VENV / 'bin'}:{cluster.env['PATH']}"

    def run(*words):
        done = subprocess.run(
            # A check presses Ctrl-C, which is ignored beneath a shell's background job.
            ["env", "--default-signal=INT", *words],
            env=cluster.env | {"PATH": path},
            cwd=cluster.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=360,
            check=False,
        )
        assert done.returncode == 0 and done.stdout.endswith(": ok\n"), done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    "line",
    [
        "submitit_check.py",
        "submitit_check.py --requeue",
        "dask_slurm_check.py",
        "dask_pbs_check.py",
        "dask_pbs_check.py --select",
        "parsl_check.py",
        "parsl_check.py --torque",
        "snakemake_check.sh",
        "snakemake_check.sh --slurm-status-command squeue",
        "snakemake_check.sh --slurm-array-jobs=square",
    ],
)
def test_a_workflow_client(check, line):
    need((VENV / "bin/snakemake").exists(), "the clients, which `make test-clients` installs")
    name, *options = line.split()
    check(VENV / "bin/python" if name.endswith(".py") else "bash", HERE / name, *options)


@pytest.mark.parametrize("options", ["-N1 -n2", "-N2 -n2"])
def test_the_launchers_of_mpich_and_open_mpi(check, options):
    need(shutil.which("mpicc.mpich") and shutil.which("mpicc.openmpi"), "MPICH and Open MPI")
    check("bash", HERE / "mpi_check.sh", *options.split())
