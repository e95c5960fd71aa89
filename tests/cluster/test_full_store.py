import os
import resource
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from mesh import UnansweredError, UnavailableError
from tests.support.needs import need
from tests.support.waiting import alive, until


@contextmanager
def full(cluster):
    """No file of the controller's may grow, as on a full disk."""
    pid = cluster.agent("controller")["pid"]
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)


@contextmanager
def read_only(cluster):
    files = list((cluster.folder / "store").glob("mesh.db*"))
    files = [file for file in files if not file.name.endswith("-shm")]
    try:
        made = (
            os.getuid() == 0
            and subprocess.run(["chattr", "+i", *files], check=False).returncode == 0
        )
        need(made, "root, and a file system with immutable files")
        yield
    finally:
        if os.getuid() == 0:
            subprocess.run(["chattr", "-i", *files], check=False)


@contextmanager
def locked(cluster):
    with closing(sqlite3.connect(cluster.folder / "store/mesh.db")) as shell:
        shell.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("trouble", [full, read_only, locked])
def test_a_store_that_takes_no_writes_refuses_clearly_loses_nothing_and_recovers(cluster, trouble):
    name = trouble.__name__
    held = cluster.submit("true", hold=True)
    job = cluster.submit(f"echo $$ >{name}; while [ -e {name} ]; do sleep 0.05; done; exit 5")
    pid = int(until(lambda: (path := cluster.work / name).exists() and path.read_text()))
    cluster.reach(job, "running")
    with trouble(cluster):
        with pytest.raises(UnavailableError, match="can't be written") as refusal:
            cluster.submit("true", name="refused")
        assert not isinstance(refusal.value, UnansweredError)
        (cluster.work / name).unlink()
        until(lambda: not alive(pid))
        assert cluster.job(held).state == "held"
        until(lambda: "can't be written" in cluster.mesh("status").stdout)
    assert (cluster.client.wait(job).exit_code, cluster.job(job).attempt) == (5, 1)
    cluster.client.release(held)
    assert cluster.client.wait(held).state == "completed"
    assert cluster.client.jobs(all=True, name="refused") == []
