"""Maui stopped scheduling while it waited for a peer that never answered or closed."""

import socket
from contextlib import ExitStack

import msgpack

from mesh.folder import socket_address
from tests.support.waiting import until


def test_a_command_gives_up_on_an_agent_that_accepts_and_never_answers(start_cluster):
    cluster = start_cluster(up=False)
    cluster.folder.mkdir()
    (cluster.folder / "settings.toml").touch()
    with socket.socket(socket.AF_UNIX) as mute:
        with socket_address(str(cluster.folder / "mesh.sock")) as address:
            mute.bind(address)
        mute.listen()
        failed = cluster.mesh("jobs", env={"MESH_TIMEOUT": "0.3"}, check=False)
    assert failed.returncode == 69
    assert "didn't answer in 0.3 s" in failed.stderr


def test_callers_that_stall_or_never_read_cost_the_others_nothing(cluster):
    cluster.client.wait(cluster.submit("true", array="1-200", output="/dev/null"))
    call = {"v": 1, "t": "call", "id": 1, "deadline": 1e15, "verb": "jobs", "key": ""}
    listing = msgpack.packb({**call, "body": msgpack.packb({"ended": True})})
    with ExitStack() as stack:
        for sent in (b"", b"\0\0", b"\0\1\0\0half", (len(listing).to_bytes(4) + listing) * 50):
            sock = stack.enter_context(socket.socket(socket.AF_UNIX))
            with socket_address(str(cluster.folder / "mesh.sock")) as address:
                sock.connect(address)
            sock.sendall(sent)
        port = int((cluster.folder / "run/broker.address").read_text().rpartition(":")[2])
        stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        array = cluster.submit("true", array="1-100", output="/dev/null")
        assert cluster.client.wait(array).state == "completed"


def test_time_outs_are_counted_and_an_agent_exits_without_waiting_for_its_peer(start_cluster):
    cluster = start_cluster()
    assert cluster.metric("login", "mesh_timeouts_total", operation="call") == 0
    with cluster.frozen("broker"):
        cluster.mesh("jobs", env={"MESH_TIMEOUT": "1"}, check=False)
        until(lambda: cluster.metric("login", "mesh_timeouts_total", operation="call") >= 1)
        for name in ("login", "controller", "scheduler", "n1"):
            cluster.kill(name, number=15)
        assert cluster.agent("broker")["state"] == "frozen"
