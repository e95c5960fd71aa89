"""Tasks on several nodes, as a job of their own and as steps."""

import hashlib
import os
import random
import signal
from subprocess import PIPE

import psutil
import pytest

from tests.support.attached import DEADLINE, running, shell
from tests.support.cluster import MESH
from tests.support.waiting import alive, until

FOUR = ("--nodes", 2, "--tasks-per-node", 2)
WAIT = "while :; do sleep 0.05; done 2>&-"


def lines(command, count):
    return [command.stdout.readline().decode().strip() for _ in range(count)]


def steps_of(cluster, job):
    return cluster.client.call("steps", {"jobs": [int(job)]})["steps"]


def test_tasks_learn_where_they_are(cluster):
    names = "RANK LOCAL_RANK NODE NODE_RANK TASKS LOCAL_TASKS NODE_COUNT STEP_NODES STEP_ID"
    script = "echo " + " ".join(f"$MESH_{name}" for name in names.split())
    done = shell(cluster, f"{script}; echo $MASTER_ADDR:$MASTER_PORT >&2", *FOUR, "--label")
    assert sorted(done.stdout.splitlines()) == [
        f"{rank}: {rank} {rank % 2} n{1 + rank // 2} {rank // 2} 4 2 2 n[1-2] 0"
        for rank in range(4)
    ]
    [(address, port)] = {tuple(line[3:].split(":")) for line in done.stderr.splitlines()}
    assert (address, 1024 < int(port) < 32768) == ("127.0.0.1", True)
    assert shell(cluster, "echo $MASTER_PORT", *FOUR, env={"MASTER_PORT": "7"}).stdout == "7\n" * 4


def test_lines_never_mix_and_no_byte_is_added(cluster):
    script = """
        i=$MESH_RANK
        for n in $(seq 50); do printf $i; sleep 0.001; echo $i; done
        head -c 1500000 /dev/zero | tr '\\0' $i; echo; printf .
    """
    *whole, rest = shell(cluster, script, *FOUR).stdout.split("\n")
    expected = [line for i in "0123" for line in [i * 2] * 50 + [i * 1_500_000]]
    assert (sorted(map(hash, whole)), rest) == (sorted(map(hash, expected)), "....")


@pytest.mark.parametrize(
    ("words", "readers"),
    [((), "0"), (("--stdin", 3), "3"), (("--stdin", "all"), "0123"), (("--stdin", "none"), "")],
)
def test_input_goes_to_one_task_or_to_all(cluster, words, readers):
    data = random.Random(0).randbytes(3_000_000)
    done = shell(cluster, "md5sum", *FOUR, "--label", *words, input=data, text=False)
    assert sorted(done.stdout.decode().splitlines()) == [
        f"{rank}: {hashlib.md5(data * (rank in readers)).hexdigest()}  -" for rank in "0123"
    ]


def test_input_to_all_goes_on_when_a_node_is_done(cluster):
    script = "[ $MESH_NODE_RANK = 0 ] || wc -c"
    done = shell(cluster, script, *FOUR, "--stdin", "all", input="x" * 5_000_000)
    assert done.stdout == "5000000\n" * 2


def test_unbuffered_output_needs_no_newline(cluster):
    with running(cluster, *FOUR, "--unbuffered", "--", "sh", "-c", f"printf x; {WAIT}") as command:
        assert command.stdout.read(4) == b"xxxx"


def test_a_script_is_carried_to_the_nodes(cluster):
    (cluster.work / "job.sh").write_bytes(b"#!/bin/sh\r\nrm -f job.sh\r\necho $1 $MESH_RANK\r\n")
    done = cluster.mesh("run", "--nodes", 2, "job.sh", "word")
    assert sorted(done.stdout.splitlines()) == ["word 0", "word 1"]


def test_the_status_is_the_worst_tasks(cluster):
    done = shell(cluster, "echo ran; exit $((MESH_RANK * 3 % 7))", *FOUR)
    assert (done.returncode, done.stdout) == (6, "ran\n" * 4)
    assert "on n2: task 2 exited with code 6" in done.stderr


def test_kill_on_bad_exit_stops_the_rest(cluster):
    script = "[ $MESH_RANK = 3 ] && exit 5; exec sleep 600"
    done = shell(cluster, script, *FOUR, "--kill-on-bad-exit")
    assert (done.returncode, "on n2: task 3" in done.stderr) == (5, True)


def test_a_node_that_cannot_start_is_named_and_the_others_are_cleaned_up(cluster):
    (cluster.work / "n1").mkdir()
    done = shell(cluster, "exec sleep 600", *FOUR, "--output", "%N/out")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "on n2: can't open the output file" in done.stderr
    until(lambda: cluster.node("n1").cpus_used == 0, "n1 to be freed")


@pytest.mark.parametrize("name", ["INT", "HUP", "QUIT", "TERM"])
def test_a_signal_reaches_every_task_and_ends_the_job(cluster, name):
    script = f"ulimit -c 0; trap 'echo got; exit' {name}; echo $MESH_JOB_ID; {WAIT}"
    with running(cluster, *FOUR, "--", "sh", "-c", script) as command:
        job = lines(command, 4)[0]
        command.send_signal(number := signal.Signals[f"SIG{name}"])
        assert command.communicate(timeout=DEADLINE)[0] == b"got\n" * 4
    assert (command.returncode, cluster.job(job).state) == (128 + number, "cancelled")


def test_tasks_outlive_sigusr1_but_not_ctrl_c(cluster):
    script = f"trap 'echo usr' USR1; trap 'echo int' INT; echo $$; {WAIT}"
    with running(cluster, *FOUR, "--", "sh", "-c", script) as command:
        pids = list(map(int, lines(command, 4)))
        for number, word in ((signal.SIGUSR1, "usr"), (signal.SIGINT, "int")):
            command.send_signal(number)
            assert lines(command, 4) == [word] * 4
        assert command.wait(DEADLINE) == 130
    assert not any(map(alive, pids))


def test_a_slow_reader_holds_every_task_back(cluster):
    script = "echo $$ >&2; exec yes"
    with running(cluster, *FOUR, "--", "sh", "-c", script, bufsize=0) as command:
        writers = [psutil.Process(int(command.stderr.readline())) for _ in range(4)]
        taken = 0
        while taken < 20 << 20:
            taken += len(command.stdout.read(1 << 16))
            assert sum(w.io_counters().write_chars for w in writers) - taken < 5 << 20
        sockets = psutil.Process(command.pid).net_connections("all")
        command.stdout.close()
        assert (len(sockets), command.wait(DEADLINE)) == (1, 141)


def test_steps_run_side_by_side_in_a_batch_job_and_each_is_recorded(cluster):
    meet = "touch $MESH_STEP_ID.here; until [ -e 0.here -a -e 1.here ]; do sleep 0.02; done"
    script = f"""
        {MESH} run --on n1 --tasks 1 --name a -- sh -c '{meet}; exit 3' &
        {MESH} run --on n2 --tasks 2 --name b -- sh -c '{meet}' & wait
        {MESH} run -- printenv MESH_NODE | sort
    """
    client = cluster.client
    options = {"nodes": 2, "tasks_per_node": 2, "env": {"MESH_DIR": str(cluster.folder)}}
    job = client.wait(cluster.submit(script, **options), DEADLINE)
    assert (cluster.work / f"mesh-{job.id}.out").read_text() == "n1\nn1\nn2\nn2\n"
    steps = {step["name"]: step for step in steps_of(cluster, job.id)}
    assert {name: step["exit_code"] for name, step in steps.items()} == {
        "a": 3,
        "b": 0,
        "printenv": 0,
    }
    assert "exited with code 3" in cluster.mesh("show", job.id).stdout
    assert "printenv" in cluster.mesh("show", f"{job.id}.2").stdout
    assert cluster.json("show", steps["a"]["id"])["exit_code"] == 3


@pytest.fixture
def job(cluster):
    job = cluster.submit("exec sleep 600", nodes=2)
    yield cluster.reach(job, "running").id
    cluster.client.cancel(job)
    cluster.reach(job, "cancelled")


def test_the_commands_death_kills_its_step_and_not_the_job(cluster, job):
    script = "trap '' TERM; echo $$; exec sleep 600"
    with running(cluster, "--job", job, "--", "sh", "-c", script) as command:
        pids = list(map(int, lines(command, 2)))
    until(lambda: steps_of(cluster, job)[0]["state"] == "cancelled")
    assert (any(map(alive, pids)), cluster.job(job).state) == (False, "running")


def test_new_job_leaves_the_enclosing_one(cluster, job):
    inside = {"MESH_JOB_ID": job}
    assert shell(cluster, "echo $MESH_JOB_ID", env=inside).stdout.split() == [job, job]
    assert int(shell(cluster, "echo $MESH_JOB_ID", "--new-job", env=inside).stdout) > int(job)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--stdin", "some"], "is not a task"),
        (["--stdin", 2, "--tasks", 2], "there is no task 2"),
        (["--pty", "--label"], "can't go with --label"),
        (["--job", "x"], "not a job id"),
        (["--job", 1, "--mem", "1G"], "--new-job"),
        (["--job", 1, "--nodes", "1-2"], "exact number"),
    ],
)
def test_bad_options_get_one_line(cluster, words, problem):
    done = shell(cluster, "true", *words)
    assert (done.returncode, done.stderr.count("\n"), problem in done.stderr) == (2, 1, True)


@pytest.fixture(scope="module")
def faulty(start_module_cluster):
    return start_module_cluster("--nodes", 2, "--cpus", 2, kill_wait=1, node_lost_after=6)


def test_a_broker_restart_loses_and_repeats_no_line(faulty):
    words = (*FOUR, "--label", "--", "seq", 400_000)
    with running(faulty, *words, env={"MESH_TIMEOUT": "60"}) as command:
        output = command.stdout.read(1 << 20)
        faulty.kill("broker")
        output += command.stdout.read(1 << 16)
        faulty.up()
        output += command.stdout.read()
        assert command.wait(DEADLINE) == 0
    by_rank = {}
    for line in output.splitlines():
        by_rank.setdefault(line[:3], []).append(int(line[3:]))
    assert [numbers == list(range(1, 400_001)) for numbers in by_rank.values()] == [True] * 4


def test_a_silent_controller_fails_a_run_that_has_not_started(faulty):
    with running(faulty, "--hold", "--", "true", env={"MESH_TIMEOUT": "3"}) as command:
        [job] = until(lambda: faulty.json("jobs"))
        with faulty.frozen("controller"):
            assert command.wait(DEADLINE) in (os.EX_UNAVAILABLE, os.EX_TEMPFAIL)
        assert b"the controller didn't answer" in command.stderr.read()
    faulty.reach(job["id"], "cancelled")


@pytest.mark.slow
def test_a_lost_node_ends_the_step_by_name(faulty):
    script = "echo $MESH_NODE $$; exec sleep 600"
    with running(faulty, "--nodes", 2, "--", "sh", "-c", script, stdin=PIPE) as command:
        pids = dict(line.split() for line in lines(command, 2))
        with faulty.frozen("n2"):
            errors = command.communicate(timeout=DEADLINE)[1]
    assert (command.returncode != 0, b"node n2" in errors) == (True, True)
    until(lambda: not any(alive(int(pid)) for pid in pids.values()))
