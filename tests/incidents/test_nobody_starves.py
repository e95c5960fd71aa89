"""Submitters starved Slurm's readers, and an unstable sort scrambled its fair-share report."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

# account, parent or user, shares, usage; then norm. shares, effective usage and fair share
TABLE = [
    ("A", "root", 40, None, 0.4, 0.45, 0.458502),
    ("B", "A", 30, None, 0.3, 0.3875, 0.408479),
    ("B", "1", 1, 20, 0.3, 0.3875, 0.408479),
    ("C", "A", 10, None, 0.1, 0.3, 0.125),
    ("C", "2", 1, 25, 0.05, 0.275, 0.022097),
    ("C", "3", 1, 0, 0.05, 0.15, 0.125),
    ("D", "root", 60, None, 0.6, 0.25, 0.749154),
    ("E", "D", 25, None, 0.25, 0.25, 0.5),
    ("E", "4", 1, 25, 0.25, 0.25, 0.5),
    ("F", "D", 35, None, 0.35, 0.145833, 0.749154),
    ("F", "5", 1, 0, 0.35, 0.145833, 0.749154),
    ("G", "root", 0, None, 0, 0.3, 0),
    ("G", "6", 0, 30, 0, 0.3, 0),
]


@contextmanager
def storm(action, threads=100):
    """Runs until the block ends, so whatever the block finishes wasn't starved."""
    stop, begun = threading.Event(), threading.Barrier(threads + 1)

    def loop():
        begun.wait()
        action()
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(threads) as pool:
        loops = [pool.submit(loop) for _ in range(threads)]
        begun.wait()
        try:
            yield
        finally:
            stop.set()
        for each in loops:
            each.result()


def test_queries_finish_under_100_submitters_and_submissions_under_100_readers(start_cluster):
    cluster = start_cluster()
    job = cluster.submit("true", hold=True)
    with storm(lambda: cluster.submit("true", hold=True)):
        assert {cluster.job(job).state for _ in range(10)} == {"held"}
        assert len(cluster.client.jobs()) > 1
    with storm(lambda: cluster.client.call("jobs", {})):
        assert len({cluster.submit("true", hold=True) for _ in range(10)}) == 10
    for kind in ("read", "list", "write"):
        assert cluster.metric("controller", "mesh_lock_wait_seconds_count", **{"class": kind}) > 0


def test_the_report_has_the_published_values_after_users_come_and_go(start_cluster):
    cluster = start_cluster()

    def edit(action, account, **fields):
        return cluster.client.call(
            "change_account", {"action": action, "account": account, **fields}
        )

    for account, other, shares, usage, *_ in TABLE:
        fields = {"parent": other} if usage is None else {"user": other, "usage": usage}
        edit("add", account, shares=shares, **fields)

    def come_and_go():
        user = f"guest{threading.get_ident()}"
        assert user in [row["user"] for row in edit("add", "C", user=user)]
        assert user not in [row["user"] for row in edit("remove", "C", user=user)]

    with storm(come_and_go, threads=10):
        for _ in range(20):
            rows = cluster.client.call("shares", {})
            assert [row["account"] for row in rows if not row["user"]] == ["root", *"ABCDEFG"]
    cluster.kill("controller")
    cluster.up()
    rows = cluster.json("share")[1:]
    assert [(row["account"], row["user"]) for row in rows] == [
        (account, "" if usage is None else other) for account, other, _, usage, *_ in TABLE
    ]
    for row, expected in zip(rows, TABLE, strict=True):
        figures = row["norm_shares"], row["effective_usage"], row["fair_share"]
        assert figures == pytest.approx(expected[4:], abs=1e-6)
