"""The rerun that never ran, as its reporter typed it, on that site's nodes and queues."""

from tests.dialects.pbs.torque import Torque, number
from tests.support.waiting import until

QUEUE = """
create queue {0}
set queue {0} queue_type = Execution
set queue {0} resources_default.nodes = 1
set queue {0} resources_default.walltime = 01:00:00
set queue {0} enabled = True
set queue {0} started = True
"""
SITE = "".join(map(QUEUE.format, ("batch", "long", "short")))
SITE += """
set queue long max_running = 16
set queue short max_running = 16
set server scheduling = True
set server default_queue = batch
set server scheduler_iteration = 600
"""


def test_qrerun_starts_the_job_again_and_tracejob_tells_all_of_it(start_cluster):
    torque = Torque(start_cluster("--nodes", 8, "--cpus", 1))
    torque("qmgr", input=SITE)
    limits = {
        q["name"]: (q["default_time"], q["max_running"]) for q in torque.cluster.json("queue")
    }
    assert limits == {"batch": (3600, 0), "long": (3600, 16), "short": (3600, 16)}

    job = torque("echo sleep 600 | qsub -r y").strip()
    torque.cluster.reach(number(job), "running")
    assert torque(f"qrerun {job}") == ""
    until(lambda: torque.cluster.reach(number(job), "running").attempt == 2)
    shown = torque.shown(job)
    assert (shown["job_state"], shown["start_count"], shown["queue"]) == ("R", "2", "batch")
    assert shown["Resource_List.walltime"] == "01:00:00"

    _, title, _, *lines = torque(f"tracejob {job}").splitlines()
    assert title == f"Job: {job}"
    assert [" ".join(line.split()[2:4]) for line in lines] == [
        *("S submitted", "L placed", "M started", "S stopping", "M ended"),
        *("S requeued", "L placed", "M started"),
    ]
    torque(f"qdel {job}")
