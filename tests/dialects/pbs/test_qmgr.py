"""qmgr: one command at a time, and whole dumps."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

from tests.dialects.pbs.torque import Torque

DUMP = (Path(__file__).parents[1] / "importing/samples/dump.qmgr").read_text()


def queue(torque, name):
    return torque.cluster.json("queue", "list", name)[0]


def test_a_dump_reads_back_into_an_equal_cluster(start_cluster):
    old, new = Torque(start_cluster()), Torque(start_cluster())
    done = old.run("qmgr", input=DUMP)
    assert done.returncode == 0 and "line 15: resources_max.cput" in done.stderr
    own = "--nodes", "n[1-3]", "--accounts", "a,b", "--max-gpus", 2, "--default-mem", "1500M"
    old.cluster.mesh("queue", "create", "native", *own, "--users", "ana", "--priority=-3")
    printed = old("qmgr -c 'print server'")
    assert "set queue default route_destinations += short\n" in printed
    assert "set server default_queue = default\n" in printed
    for _ in range(2):
        new("qmgr", input=printed)
        assert new("qmgr -c 'p s'") == printed
    fields = [[q | {"labels": []} for q in each.cluster.json("queue")] for each in (old, new)]
    assert fields[0] == fields[1]


def test_a_new_queue_takes_jobs_once_it_is_enabled_and_runs_them_once_started(torque):
    torque("qmgr -c 'c q fresh queue_type=e,priority=3'")
    assert "Queue is not enabled" in torque.refusal("qsub -q fresh", input="true")[1]
    torque("qmgr -c 's q fresh enabled=t; s q fresh Priority += 2'")
    job = torque.qsub("true", "-q fresh")
    assert torque.shown(job)["job_state"] == "Q"
    torque("qmgr -c 'set queue fresh started = true'")
    assert torque.wait(job).state == "completed"
    assert "\tPriority = 5\n" in torque("qmgr -c 'list queue fresh'")
    torque("qmgr -c 'delete queue fresh'")
    assert torque.refusal("qmgr -c 'list queue fresh'")[0] == 172


def test_a_list_counts_only_while_it_is_enabled(torque):
    for change, users, enabled in (
        ("create queue acl enabled=true", [], True),
        ("set queue acl acl_users = ana", [], True),
        ("set queue acl acl_user_enable = true", ["ana"], True),
        ("set queue acl acl_users += bo", ["ana", "bo"], True),
        ("set queue acl acl_user_enable = false", [], True),
        ("set queue acl acl_users -= ana, acl_user_enable = true", ["bo"], True),
        ("unset queue acl acl_users", [], False),
        ("set queue acl acl_users += cy", ["cy"], True),
    ):
        torque(f"qmgr -c '{change}'")
        assert [queue(torque, "acl")[field] for field in ("users", "enabled")] == [users, enabled]


def test_the_servers_default_serves_old_and_new_queues_that_have_none(torque):
    torque("qmgr -c 'create queue own resources_default.walltime=60'")
    torque("qmgr -c 'set server resources_default.walltime = 1:00:00'")
    torque("qmgr -c 'create queue later'")
    torque("qmgr -c 'set server resources_default.walltime = 2:00:00'")
    times = [queue(torque, name)["default_time"] for name in ("batch", "own", "later")]
    assert times == [7200, 60, 7200]
    torque.cluster.mesh("queue", "set", "own", "--default-time", "5m")
    torque("qmgr -c 'unset server resources_default.walltime'")
    assert [queue(torque, name)["default_time"] for name in ("batch", "own")] == [0, 300]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ("set queue half max_running = many", "line 2: max_running"),
        ("set queue hlaf enabled = true", 'line 2: there is no queue "hlaf". Did you mean "half"'),
        ("frob queue half", "line 2"),
        ("set server default_queue = none", "line 2"),
    ],
)
def test_nothing_of_a_bad_dump_is_applied(torque, bad, words):
    assert words in torque.refusal("qmgr", input=f"create queue half\n{bad}\n")[1]
    assert "half" not in torque("qstat -Q")


def test_a_typed_slip_is_an_error_and_what_is_left_out_a_warning(torque):
    assert "max_running" in torque.refusal("qmgr -c 'set queue batch max_runing = 1'")[1]
    done = torque.run("qmgr -c 'set server keep_completed = 60'")
    assert done.returncode == 0 and "left out" in done.stderr
    assert torque("qmgr -n -c 'create queue unmade'") == ""
    assert "unmade" not in torque("qstat -Q")


def test_at_a_terminal_a_slip_spoils_only_its_own_line(torque):
    ours, theirs = pty.openpty()
    os.write(ours, b"c q typed\nactive queue typed\nset queue wibble=1\ns q max_running=2\nq\n")
    done = subprocess.run(
        ["qmgr"], stdin=theirs, capture_output=True, env=torque.env, timeout=120, check=True
    )
    os.close(ours), os.close(theirs)
    assert done.stdout == b"Qmgr: " * 5 and b"wibble" in done.stderr
    assert queue(torque, "typed")["max_running"] == 2


def test_nodes_are_printed_as_they_are_set(torque):
    torque("qmgr -c 'set node n3 properties = \"a,b\"; set node n3 properties -= a'")
    torque("qmgr -c 'set node n3 properties += c, state = offline, note = \"new disk; #2\"'")
    printed = torque("qmgr -c 'print node n3'")
    torque("pbsnodes -c n3; qmgr -c 'unset node n3 properties'")
    assert torque.cluster.node("n3").features == []
    torque("qmgr", input=printed)
    node = torque.cluster.node("n3")
    assert (node.features, node.state, node.reason) == (["b", "c"], "drained", "new disk; #2")
    torque("pbsnodes -c n3")
