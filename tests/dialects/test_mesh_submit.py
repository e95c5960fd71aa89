"""`mesh submit` and `Client.submit` read both kinds of directives."""

import pytest

from mesh import InvalidError

SLURM = "#!/bin/sh\n#SBATCH -J fit -n 2 -c 2 --mem=1G -t 5 -o fit.out\necho $SLURM_NTASKS\n"
TORQUE = "#PBS -N fit -l nodes=2:ppn=2,walltime=300 -o pbs.out\necho $PBS_O_WORKDIR $PBS_NP\n"


def submitted(cluster, script, *options):
    job = cluster.mesh("submit", *options, input=script).stdout.strip()
    return cluster.reach(job, "completed")


def test_slurms_lines_and_variables(cluster):
    job = submitted(cluster, SLURM)
    assert (job.name, job.cpus, job.time_limit) == ("fit", 4, 300)
    assert (cluster.work / "fit.out").read_text() == "2\n"


def test_torques_lines_and_variables(cluster):
    job = submitted(cluster, TORQUE)
    assert (job.name, len(job.nodes), job.time_limit) == ("fit", 2, 300)
    assert (cluster.work / "pbs.out").read_text() == f"{cluster.work} 4\n"


@pytest.mark.parametrize("script", [SLURM, TORQUE])
def test_an_option_outranks_its_directive_and_leaves_the_others(cluster, script):
    job = submitted(cluster, script, "--nodes", 1, "--cpus", 1, "--time", "90s", "--output", "%i.o")
    assert (job.name, job.cpus, job.time_limit) == ("fit", 2, 90)
    assert (cluster.work / f"{job.id}.o").read_text().endswith("2\n")
    assert submitted(cluster, script, "--group", "cpus=3").cpus == 3


def test_python_reads_them_too(cluster):
    with pytest.warns(UserWarning, match="line 1: --qos is ignored"):
        job = cluster.client.submit(script="#SBATCH --qos=a -H -c 2\ntrue\n", name="mine")
    assert (job.name, job.state, job.cpus) == ("mine", "held", 2)
    cluster.client.cancel(job)
    with pytest.raises(InvalidError, match="line 1: remove the spaces"):
        cluster.client.submit(script="#SBATCH --mem = 1G\ntrue\n")
