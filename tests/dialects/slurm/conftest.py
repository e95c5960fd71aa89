import re
import shlex
import subprocess

import pytest

from tests.support.waiting import until


class Slurm:
    """A cluster, driven by the commands in its own bin."""

    def __init__(self, cluster):
        self.cluster, self.work = cluster, cluster.work
        foreign = ("SLURM", "SBATCH_", "SALLOC_", "SQUEUE_", "SACCT_", "SRUN_")
        self.env = {k: v for k, v in cluster.env.items() if not k.startswith(foreign)}
        self.env["PATH"] = f"{cluster.folder / 'bin'}:{cluster.env['PATH']}"

    def run(self, line, *more, status=0, env=None, input=""):
        """With a `status` of None, any will do."""
        done = subprocess.run(
            [*shlex.split(line), *more],
            env=self.env | (env or {}),
            cwd=self.work,
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert status in (None, done.returncode), f"{line}: {done.returncode} {done.stderr}"
        assert "Traceback" not in done.stderr
        return done

    def lines(self, line, *more, **options):
        return self.run(line, *more, **options).stdout.splitlines()

    def submit(self, options, script="true", **more):
        return self.run(f"sbatch --parsable {options}", input=script, **more).stdout.strip()

    def output(self, options, script, **more):
        """What a script prints, once it has ended."""
        job = self.submit(f"--wait {options}", script, **more)
        return (self.work / f"slurm-{job}.out").read_text()

    def shown(self, name, entity="job"):
        text = self.run(f"scontrol show {entity} {name}").stdout
        return dict(re.findall(r"(?m)([A-Z][\w/:]*)=(.*?)(?= [A-Z][\w/:]*=|$)", text))

    def awaits(self, line, *expected):
        until(lambda: self.lines(line) == list(expected), f"{line} to print {expected}")


@pytest.fixture(scope="module")
def _three_nodes(start_module_cluster):
    options = "--nodes", 3, "--cpus", 8, "--mem", "16G", "--gpus", 1
    return Slurm(start_module_cluster(*options, kill_wait=1))


@pytest.fixture
def slurm(_three_nodes):
    yield _three_nodes
    client = _three_nodes.cluster.client
    client.cancel(client.jobs())
    until(lambda: not client.jobs(), "the cluster to be idle")


@pytest.fixture
def start_slurm(start_cluster):
    return lambda *options, **settings: Slurm(start_cluster(*options, **settings))


@pytest.fixture
def own_slurm(start_slurm):
    """For a test that changes accounts, queues or nodes."""
    return start_slurm("--nodes", 2, "--cpus", 2, "--mem", "4G", kill_wait=1)
