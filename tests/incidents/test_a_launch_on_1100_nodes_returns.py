"""A launch failed at a thousand nodes: select() can't watch descriptors above 1023.

test_high_descriptors_work.py has every process's descriptors numbered that high.
"""

import resource
import signal
import time

import psutil
import pytest

from tests.support.attached import DEADLINE, running
from tests.support.needs import need
from tests.support.waiting import until

NODES = 1100


@pytest.mark.slow
def test_every_task_answers_from_a_soft_limit_of_1024_descriptors(start_cluster):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    need(hard >= 4096, "needs a hard limit of 4,096 descriptors")

    def limited():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))

    cluster = start_cluster(up=False)
    cluster.env["MESH_TIMEOUT"] = "60"
    cluster.mesh("up", "--nodes", NODES, "--cpus", 1, preexec_fn=limited)
    script = "read word; echo $MESH_RANK $MESH_NODE $$ $word $(ulimit -n)"
    words = ("--nodes", NODES, "--stdin", "all", "--", "sh", "-c", script)
    done = cluster.mesh("run", *words, input="hello\n", preexec_fn=limited)
    ranks, nodes, pids, *rest = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert sorted(map(int, ranks)) == list(range(NODES))
    assert (len(set(nodes)), len(set(pids))) == (NODES, NODES)
    assert (list(map(set, rest)), done.stderr) == ([{"hello"}, {"1024"}], "")
    assert psutil.Process(cluster.agent("broker")["pid"]).num_fds() > NODES


def pester(command):
    """Until it exits, send a signal that it handles and otherwise disregards."""
    deadline = time.monotonic() + DEADLINE
    while command.poll() is None:
        assert time.monotonic() < deadline, "the signals prolonged its wait"
        command.send_signal(signal.SIGWINCH)
        time.sleep(0.001)


def test_a_stream_of_signals_does_not_end_a_run_early(cluster):
    with running(cluster, "--nodes", 2, "--", "sh", "-c", "sleep 1; echo done") as command:
        pester(command)
        assert (command.returncode, command.stdout.read()) == (0, b"done\n" * 2)


def test_a_stream_of_signals_neither_shortens_nor_prolongs_a_deadline(cluster):
    with cluster.frozen("login"):
        began = time.monotonic()
        with running(cluster, "--", "true", env={"MESH_TIMEOUT": "2"}) as command:
            pester(command)
            assert b"didn't answer in 2 s" in command.stderr.read()
        assert time.monotonic() - began >= 2
    until(lambda: cluster.json("jobs") == [])
