"""Torque's commands on a test's cluster, as a user with an empty home would run them."""

import re
import subprocess

from tests.support.waiting import until


class Torque:
    def __init__(self, cluster):
        self.cluster, self.work = cluster, cluster.work
        self.home = cluster.work.parent / "home"
        self.home.mkdir(exist_ok=True)
        path = f"{cluster.folder / 'bin'}:{cluster.env['PATH']}"
        self.env = cluster.env | {"PATH": path, "HOME": str(self.home)}

    def run(self, line, *, input="", env=None):
        """A line for bash, as it would be typed."""
        return subprocess.run(
            ["bash", "-c", line],
            cwd=self.work,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def __call__(self, line, **options):
        """Its output. It must succeed."""
        done = self.run(line, **options)
        assert done.returncode == 0, f"{line}: {done.returncode} {done.stderr}"
        return done.stdout

    def refusal(self, line, **options):
        """Its status and its one line of complaint."""
        done = self.run(line, **options)
        assert done.returncode and done.stderr.count("\n") == 1, done
        return done.returncode, done.stderr

    def qsub(self, script, options="", **more):
        return self(f"qsub {options}", input=script, **more).strip()

    def shown(self, job):
        return dict(re.findall(r"(?m)^    (\S+) = (.*)$", self(f"qstat -f -1 '{job}'")))

    def reach(self, job, state):
        return until(lambda: (s := self.shown(job))["job_state"] == state and s, f"{job}: {state}")

    def wait(self, job):
        return self.cluster.client.wait(number(job), timeout=90)

    def output(self, script, options="", **more):
        """What a job prints, on either stream."""
        job = self.qsub(script, f"-j oe {options}", **more)
        self.wait(job)
        return (self.work / f"STDIN.o{number(job)}").read_text()


def number(job):
    return re.match(r"[0-9]+", job)[0]
