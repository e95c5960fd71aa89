"""How the launcher keeps hold of every process of an attempt, whatever the means."""

from typing import Protocol

from agents.launcher.processes import Identity


class Members(Protocol):
    """The processes of one attempt."""

    cpu_time: float  # complete once it is released
    cgroup: str  # empty if it has none

    def pids(self) -> list[int]: ...

    def identities(self) -> list[Identity]:
        """What a later launcher would need, beside `cgroup`, to find the processes."""

    def terminate(self) -> None:
        """SIGTERM and SIGCONT to each, with none slipping through by a fork."""

    def kill(self) -> None: ...

    def release(self) -> bool:
        """Give it up if no process is left, and say whether that was so."""


class Enclosure(Members, Protocol):
    """A place for the processes of a new attempt or step."""

    def fork(self) -> int:
        """As `os.fork`: once for an attempt's first process, and once for each task of a step."""

    def enter(self) -> None:
        """The child's part, before it runs anything of the job."""

    def nest(self) -> "Enclosure":
        """A place within this one for a step, whose processes `pids` and `terminate` leave out."""


class Containment(Protocol):
    def enclose(self, *, limited: bool) -> Enclosure:
        """`limited` says that it is to have a memory limit."""

    def reaped(self, pid: int, cpu_time: float) -> None:
        """Hear of a child's end, be it an attempt's first process or an orphan."""

    def survey(self) -> None:
        """Bring every enclosure up to date. Call it once before acting on any number of them."""
