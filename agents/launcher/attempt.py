"""One attempt while it has processes: it runs, is terminated, is killed, and is gone."""

import os
import resource
import signal
import time

from agents.launcher import outcomes, processes
from agents.launcher.containment import Members
from mesh.protocol.launcher import End, Key
from mesh.protocol.window import NEVER

# Leftovers get a moment, so that the `tee` of `exec > >(tee log)` can write its last lines.
_LINGER = 0.1
_WATCH = 0.1
# A child's peak starts at the launcher's size and grows a little before the exec.
_CHILD_GROWTH = 4 << 20


class Attempt:
    def __init__(self, key: Key, members: Members, pid: int | None, began: float) -> None:
        self.key = key
        self.members = members
        self.pid = pid  # of the first process, until it is reaped
        self.began = began
        self.outcome: End | None = None  # the first process's
        self.kill_wait = 0.0
        self.time_limit = 0
        self._stop_code = ""
        self._to_terminate = False
        self._kill_at = NEVER
        self._killing_since = NEVER
        self._peak_mem = 0
        self._inherited_size = processes.own_size() + _CHILD_GROWTH

    def stop(self, code: str, grace: float, now: float) -> None:
        if self.outcome is None and not self._stop_code:
            self._stop_code = code
            self._to_terminate = True
        self._kill_at = min(self._kill_at, now + grace)

    def exited(self, outcome: End, usage: resource.struct_rusage | None, now: float) -> None:
        """The first process has ended."""
        self.pid = None
        self.outcome = outcome
        if usage and usage.ru_maxrss << 10 > self._inherited_size:
            self._peak_mem = usage.ru_maxrss << 10
        if not self._stop_code:
            self._kill_at = min(self._kill_at, now + _LINGER)

    def tend(self, now: float, patience: float) -> End | float:
        """Move a stopped or exited attempt along. Gives its end, or when to look again."""
        if self.pid is None and self.members.release():
            return self.end()
        if self._to_terminate:
            self._to_terminate = False
            self.members.terminate()
            if self.pid and self.pid not in self.members.pids():
                os.kill(self.pid, signal.SIGTERM)  # it has yet to enter its cgroup
        if now < self._kill_at:
            # While the first process lives, its end will wake us.
            return self._kill_at if self.pid else min(self._kill_at, now + _WATCH)
        first = [self.pid] if self.pid else []
        self.members.kill()
        processes.send(first, signal.SIGKILL)
        self._killing_since = min(self._killing_since, now)
        spent = now - self._killing_since
        if spent < patience:
            return now + min(0.005 + spent / 2, 0.5)
        end = self.end()
        end["survivors"] = processes.describe(first + self.members.pids())
        return end

    def end(self) -> End:
        """As things stand now."""
        end = self.outcome.copy() if self.outcome else outcomes.plain("", "")
        if self._stop_code:
            end["code"] = self._stop_code
            end["reason"] = outcomes.stop_reason(self._stop_code, self.time_limit)
        end["elapsed"] = end["elapsed"] or max(0.0, time.monotonic() - self.began)
        end["cpu_time"] = max(end["cpu_time"], self.members.cpu_time)
        end["peak_mem"] = max(end["peak_mem"], self._peak_mem)
        return end
