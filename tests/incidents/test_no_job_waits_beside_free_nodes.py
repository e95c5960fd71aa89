"""Torque's search began at the first node, found it busy, and failed to find another."""

import pytest

from tests.support.waiting import until


@pytest.fixture(scope="module")
def cluster(start_module_cluster):
    cluster = start_module_cluster("--nodes", 4, "--cpus", 4, kill_wait=1)
    cluster.mesh("node", "set", "n2", "--features", "fast,big")
    cluster.mesh("node", "set", "n[1,3]", "--features", "fast")
    return cluster


@pytest.mark.parametrize("order", [1, -1])
def test_the_one_assignment_that_fits_is_found_whatever_the_order(cluster, order):
    busy = cluster.reach(cluster.submit("sleep 600", on="n1", cpus=4), "running")
    groups = ["cpus=4,features=fast", "cpus=1,features=big"][::order]
    assert cluster.client.wait(cluster.submit("true", groups=groups)).nodes == ["n3", "n2"][::order]
    cluster.client.cancel(busy)
    cluster.client.wait(busy)


def test_why_accounts_for_every_node_and_free_counts_do_not_drift(cluster):
    cluster.mesh("node", "drain", "n3", "--reason", "disk errors")
    busy = cluster.reach(cluster.submit("sleep 600", on="n1", time="1h"), "running")
    waiting = cluster.submit("true", nodes=2, cpus=4, features="fast")
    lines = cluster.mesh("why", waiting).stdout.splitlines()
    by_node = {line.split()[0]: line for line in lines if line.startswith("  ")}
    assert lines[0] == f'Job {waiting} waits for 2 nodes with 4 CPUs and feature "fast".'
    assert by_node.keys() == {"n1", "n2", "n3", "n4"}
    assert f"job {busy.id}" in by_node["n1"]
    assert "disk errors" in by_node["n3"]
    assert 'feature "fast"' in by_node["n4"]

    cluster.mesh("node", "resume", "n3")
    assert sorted(cluster.client.wait(waiting).nodes) == ["n2", "n3"]
    cluster.client.cancel(busy)
    until(lambda: [node.cpus_used for node in cluster.client.nodes()] == [0, 0, 0, 0])
    assert cluster.metric("scheduler", "mesh_jobs_stranded") == 0
