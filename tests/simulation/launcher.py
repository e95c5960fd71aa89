"""A model of `mesh.protocol.launcher`, and the truth about what runs on one node.

A job's command is three numbers: how long it runs, its exit code, and whether it ignores SIGTERM.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from mesh.protocol.launcher import End
from tests.simulation.world import require


@dataclass
class Run:
    node: str
    start: dict
    began: float
    stop: str = ""  # the code that it ends with, once it has been signalled
    end: End | None = None

    @property
    def gpus(self):
        name = b"CUDA_VISIBLE_DEVICES="
        value = next(each for each in self.start["variables"] if each.startswith(name))
        return [int(gpu) for gpu in value.removeprefix(name).split(b",") if gpu]


def _end(code, exit_code=None, elapsed=0.0):
    return End(
        code=code,
        reason=code.replace("_", " "),
        exit_code=exit_code,
        signal=exit_code - 128 if exit_code and exit_code > 128 else None,
        elapsed=elapsed,
        cpu_time=0.0,
        peak_mem=0,
        survivors="",
    )


class Launcher:
    def __init__(self, world, ledger, name, inventory):
        self.name = name
        self.inventory = inventory
        self.agent = None
        self.refusing = False
        self.live = {}  # by (job, attempt), like the next two
        self.ended = {}
        self._world = world
        self._ledger = ledger
        self._frozen_at = None
        self._backlog = []  # what it will do once it thaws

    @property
    def frozen(self):
        return self._frozen_at is not None

    def silence(self):
        return self._world.now - self._frozen_at if self.frozen else 0.0

    def greet(self):
        return [*((which, None) for which in self.live), *self.ended.items()]

    def write(self, commands):
        for verb, (_, *which), *rest in commands:
            self._do(getattr(self, f"_{verb}"), tuple(which), *rest)

    def freeze(self):
        if not self.frozen:
            self._frozen_at = self._world.now

    def thaw(self):
        backlog, self._backlog, self._frozen_at = self._backlog, [], None
        for action, arguments in backlog:
            action(*arguments)

    def die(self):
        """Its successor kills what it left. A refusal was never written down."""
        self._reset()
        self.ended = {which: end for which, end in self.ended.items() if end["code"] != "refused"}
        for which in self.live:
            self._world.later(self._world.random.random(), self._exit, which, "launcher_died", None)
            self.live[which].stop = "launcher_died"

    def reboot(self, spool_survives):
        self._reset()
        self.inventory = replace(self.inventory, boot=f"{self.inventory.boot}+")
        for which in list(self.live):
            self.live[which].stop = ""
            self._finish(which, "node_lost", None)
        if not spool_survives:
            self.ended = {}

    def _reset(self):
        self._backlog, self._frozen_at = [], None
        self.agent.disconnect()

    def _do(self, action, *arguments):
        if self.frozen:
            self._backlog.append((action, arguments))
        else:
            action(*arguments)

    def _start(self, which, start):
        if which in self.live or which in self.ended:
            return
        world = self._world
        if self.refusing:
            world.note("refused launch", self.name, which)
            self._report(which, _end("refused"))
            return
        world.note("run", self.name, which)
        run = Run(self.name, start, world.now)
        self._ledger.ran(which, run)
        require(
            all(job != which[0] for job, _ in self.live),
            "two attempts never overlap on a node",
            (self.name, which, [*self.live]),
        )
        self.live[which] = run
        self._check_room()
        self.agent.hear("started", which)
        seconds, exit_code = float(start["argv"][0]), int(start["argv"][1])
        world.later(seconds, self._exit, which, "exit_code" if exit_code else "success", exit_code)
        if world.chance(0.05):
            self.agent.hear("noted", which, "blocked opening its output")
        if start["time_limit"]:
            limit = which, start["kill_wait"], "time_limit"
            world.later(start["time_limit"], self._do, self._stop, *limit)

    def _check_room(self):
        runs, has = self.live.values(), self.inventory
        gpus = [gpu for run in runs for gpu in run.gpus]
        require(
            sum(run.start["cpus"] for run in runs) <= has.cpus
            and sum(run.start["mem"] for run in runs) <= has.mem
            and len(gpus) == len(set(gpus)),
            "no node runs more than it has room for",
            (self.name, [*self.live]),
        )

    def _stop(self, which, grace, code="cancelled"):
        if run := self.live.get(which):
            run.stop = run.stop or code
            stubborn = run.start["argv"][2] == b"1"
            delay, signal = (grace, 9) if stubborn else (0.01, 15)
            self._world.later(delay, self._exit, which, code, 128 + signal)

    def _forget(self, which):
        self.ended.pop(which, None)

    def _exit(self, which, code, exit_code):
        self._do(self._finish, which, code, exit_code)

    def _finish(self, which, code, exit_code):
        if run := self.live.pop(which, None):
            run.end = _end(run.stop or code, exit_code, self._world.now - run.began)
            self._world.note("exit", self.name, which, run.end["code"])
            self._report(which, run.end)

    def _report(self, which, end):
        self.ended[which] = end
        self.agent.hear("ended", which, end)
