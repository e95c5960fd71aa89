"""The operator's verbs, against a real cluster."""

import shlex


def typed(cluster, line, **options):
    return cluster.mesh(*shlex.split(line), **options)


def printed(cluster, line):
    return cluster.json(*shlex.split(line))


def test_nodes_are_drained_resumed_and_given_features(cluster):
    drained = printed(cluster, "node drain n[1-2] --reason 'disk errors'")
    assert [(node["name"], node["state"]) for node in drained] == [
        ("n1", "drained"),
        ("n2", "drained"),
    ]
    assert "disk errors" in typed(cluster, "nodes n2").stdout
    typed(cluster, "node resume n1 n2")
    typed(cluster, "node set n2 --features fast,big")
    job = typed(cluster, "submit --features 'big&fast|other' -- true").stdout.strip()
    assert cluster.client.wait(job).nodes == ["n2"]
    assert printed(cluster, "node set n2 --features ''")[0]["features"] == []
    assert typed(cluster, "nodes n3", check=False).returncode == 1


def test_queues_are_created_changed_and_deleted(cluster):
    typed(cluster, "queue create short --default-time 5m --max-mem 2G --nodes n2 --priority -1")
    job = cluster.client.wait(cluster.submit("true", queue="short"))
    assert (job.time_limit, job.nodes) == (300, ["n2"])
    listing = typed(cluster, "queue set short --no-enabled --nodes ''").stdout
    assert listing.splitlines()[-1].split() == [
        *["short", "disabled", "0", "0", "all"],
        *["priority=-1", "default-time=5:00", "max-mem=2G"],
    ]
    [queue] = printed(cluster, "queue list short")
    assert (queue["enabled"], queue["started"], queue["max_mem"]) == (False, True, 2 << 30)
    typed(cluster, "queue delete short")
    assert [queue["name"] for queue in printed(cluster, "queue")] == ["batch"]


def test_accounts_make_a_tree(cluster):
    typed(cluster, "account add physics --shares 40")
    typed(cluster, "account add optics --parent physics")
    typed(cluster, "account add optics --user ada --default")
    *_, physics, optics, ada = printed(cluster, "account set optics --user ada --usage 1000")
    assert [row["depth"] for row in (physics, optics, ada)] == [1, 2, 3]
    assert (physics["shares"], ada["user"], round(ada["usage"], -1)) == (40, "ada", 1000)
    assert typed(cluster, "share").stdout.splitlines()[-1].startswith("   optics  ada")
    assert printed(cluster, "account remove optics --user ada")[-1]["user"] == ""


def test_a_reservation_keeps_jobs_off_until_it_is_deleted(cluster):
    [planned] = printed(cluster, "reserve create work --start now+1h --duration 2h --reason kernel")
    assert (planned["nodes"], round(planned["end"] - planned["start"])) == (["n1", "n2"], 7200)
    assert {"planned", "maintenance", "kernel"} <= set(typed(cluster, "reserve").stdout.split())
    job = cluster.submit("true", time="2h")
    assert printed(cluster, f"why {job}")["reason_code"] == "reservation"
    assert printed(cluster, "reserve delete work") == []
    assert cluster.client.wait(job).state == "completed"
