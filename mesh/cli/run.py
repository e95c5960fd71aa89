"""Run a command as a job, with its input and output here, and exit with its status.

It takes the options of `mesh submit`. Ctrl-C, or this command's death, cancels the job; a second
Ctrl-C leaves without waiting for it to stop. An array's tasks get no input, their lines never mix,
and the status is the worst task's.

Examples:
  mesh run -- hostname
  mesh run --cpus 8 --time 10m -- make -j8
  mesh run -- gzip < big.csv > big.csv.gz
  mesh run --array 1-4 -- sh -c 'echo task $MESH_ARRAY_INDEX'
"""

from __future__ import annotations

import argparse
import os
import select
import signal
import sys
import time
from contextlib import suppress

from mesh.cli import options
from mesh.client import Client
from mesh.client.calls import call_frame, chosen_timeout, new_key, result
from mesh.client.connection import Connection, connect, pause
from mesh.client.streams import Streams
from mesh.errors import MeshError, UnansweredError, UnavailableError
from mesh.folder import Folder
from mesh.model.states import ENDS, WAITING
from mesh.model.text import printable
from mesh.protocol import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from mesh.protocol.requests import Submit
    from mesh.protocol.views import JobView, Progress

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LINGER = 1.0
_LAST_OUTPUT = 1.0  # after a signal, how long a reader may take nothing before it is left
_BACKLOG = 4 << 20  # past this the agent isn't reading; stream frames are dropped, and resent
_ENDINGS = {
    "failed": "failed",
    "cancelled": "was cancelled",
    "timeout": "timed out",
    "out_of_memory": "ran out of memory",
    "node_lost": "lost its node",
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.configure(parser)


def run(args: argparse.Namespace) -> int:
    request = options.build(args, attached=True)
    if args.dry_run:
        return options.dry_run(Client(), request)
    if "array" in request:
        request.setdefault("input", os.fsencode(os.devnull))
    streams = Streams(with_input="input" not in request, whole_lines="array" in request)
    line = _Line(streams)
    attached = _Run(line, streams)
    # One that is ignored, as under nohup, stays so.
    heeded = [number for number in _ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    signal.set_wakeup_fd(streams.wake, warn_on_full_buffer=False)
    for number in heeded:
        signal.signal(number, attached.signalled)
    try:
        return attached.run(request, args.key or new_key())
    finally:
        line.close()
        for number in heeded:  # printing an error may block
            signal.signal(number, signal.SIG_DFL)


class _Line:
    """The one connection, for calls and streams. Closing it cancels the job."""

    def __init__(self, streams: Streams) -> None:
        self.channel = os.urandom(16)
        self.timeout = chosen_timeout()
        self.lost = False  # and couldn't be made again
        self._streams = streams
        self._folder = Folder()
        self._connection: Connection | None = None
        self._calls = 0

    def call(
        self,
        verb: str,
        request: Mapping[str, object],
        key: str = "",
        unless: Callable[[], bool] = bool,
    ) -> Any:
        """The view, or None as soon as `unless()` holds. Streams flow meanwhile."""
        self._calls += 1
        deadline = time.monotonic() + self.timeout
        frame = call_frame(self._calls, verb, request, deadline, key)
        sent = False
        while not unless():
            try:
                if not sent:
                    self._attach().send(frame)
                    sent = True
                for answer in self.turn(deadline):
                    if answer["id"] == self._calls:
                        return result(answer)
            except ConnectionError:
                self.close()
                sent = False
                pause(deadline)
            if time.monotonic() >= deadline:
                error = UnansweredError if key else UnavailableError
                raise error(
                    f"the login agent didn't answer in {self.timeout:g} s. See `mesh status`."
                )
        return None

    def turn(self, deadline: float) -> list[dict[str, Any]]:
        """Wait for something to happen, and give the answers that have come."""
        connection, streams = self._connection, self._streams
        poller = select.poll()
        poller.register(streams, select.POLLIN)
        if connection:
            poller.register(connection, connection.events)
        poller.poll(min(max(min(deadline, streams.due) - time.monotonic(), 0), 3600) * 1000)
        answers = []
        for frame in connection.receive() if connection else ():
            if frame.get("t") == "stream":
                streams.hear(frame)
            elif frame.get("t") == "answer":
                answers.append(frame)
        frames = streams.turn()
        if connection:
            # A connection that has broken shows it at the next read, after these answers.
            with suppress(ConnectionError):
                connection.flush()
                for part in frames:
                    if connection.backlog < _BACKLOG:
                        connection.send(part)
        return answers

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _attach(self) -> Connection:
        if self._connection is None:
            self.lost = True
            self._connection = connect(self._folder, time.monotonic() + self.timeout)
            self.lost = False
            self._connection.send({"v": VERSION, "t": "attach", "channel": self.channel})
        return self._connection


class _Run:
    def __init__(self, line: _Line, streams: Streams) -> None:
        self._line, self._streams = line, streams
        self._signal = 0
        self._cancelled = False
        self._said = ""

    def signalled(self, number: int, _frame: object) -> None:
        if self._signal and number == signal.SIGINT:
            os._exit(128 + number)
        self._signal = self._signal or number

    def run(self, request: Submit, key: str) -> int:
        try:
            status = self._see_through(request, key)
        except MeshError as error:
            if not self._streams.heard and not self._signal:
                raise
            self._say(str(error))
            status = error.exit_status
        self._line.close()
        self._write_the_rest()
        if self._signal:
            return 128 + self._signal
        if isinstance(trouble := self._streams.output_error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        if trouble:
            raise MeshError(f"can't write the output: {trouble.strerror}.")
        return status

    def _see_through(self, request: Submit, key: str) -> int:
        request["channel"] = self._line.channel
        try:
            job: JobView | None = self._line.call("submit", request, key, self._must_cancel)
        except UnansweredError as error:
            raise UnansweredError(
                f"{error} The job may have been submitted, and begun; if so it is now cancelled."
                " Check with `mesh jobs --all`."
            ) from None
        if job is None:
            return 1  # closing the connection cancels whatever was submitted
        progress = self._wait(job["id"])
        self._streams.finish()
        if self._streams.output_error:
            return 1
        status = 0
        ran = bool(progress["counts"].get("completed"))
        if progress["counts"].keys() - {"completed"} and not self._signal:
            status = self._explain(job["id"], progress)
        if self._streams.cut_short or (ran and not self._streams.heard):
            self._say(f"warning: job {job['id']} ended before all of its output had arrived.")
        return status

    def _must_cancel(self) -> bool:
        return not self._cancelled and bool(self._signal or self._streams.output_error)

    def _wait(self, job: str) -> Progress:
        wait = {"ids": [job], "linger": min(_LINGER, self._line.timeout / 4)}
        terminal = sys.stderr.isatty()
        while True:
            if self._must_cancel():
                self._cancelled = True
                self._line.call("cancel", {"ids": [job]}, new_key())
            try:
                progress: Progress | None = self._line.call("wait", wait, unless=self._must_cancel)
                if progress and progress["done"]:
                    return progress
                if terminal and progress and progress["counts"].keys() <= WAITING:
                    view = self._line.call("job", {"id": job}, unless=self._must_cancel)
                    if view and view["state"] in WAITING:
                        self._say(f"job {job} is {view['state']}: {view['reason']}")
                elif terminal and progress and self._cancelled:
                    self._say(f"waiting for job {job} to stop. Ctrl-C leaves it to stop by itself.")
            except UnavailableError as error:
                # The job and its streams don't need the controller, and leaving would cancel it.
                if self._line.lost or self._cancelled:
                    raise UnavailableError(f"lost track of job {job}: {error}") from None
                self._say(f"{error} Still waiting for job {job}; Ctrl-C cancels it.")
                pause(time.monotonic() + self._line.timeout)

    def _explain(self, job: str, progress: Progress) -> int:
        """Says why a job didn't complete, unless it chose its exit code, and gives the status."""
        counts = progress["counts"]
        worst = next(state for state in ENDS if counts.get(state))
        listing = {"ids": [job], "states": [worst], "ended": True}
        try:
            views: list[JobView] = self._line.call("jobs", listing)["jobs"]
        except UnavailableError:
            views = []
        view = max(views, key=lambda view: view["exit_code"] or 0, default=None)
        ending = f"job {job} {_ENDINGS[worst]}"
        if view:
            reason = view["reason"].rstrip(".")
            ending = f"job {view['id']} {_ENDINGS[worst]}"
            ending += f": {reason}" if reason not in ("", worst) else ""
        if (total := sum(counts.values())) > 1:
            failures = total - counts.get("completed", 0)
            self._say(f"{failures:,} of {total:,} tasks didn't complete; {ending}.")
        elif not view or view["reason_code"] != "exit_code":
            self._say(f"{ending}.")
        return progress["exit_code"] or 1

    def _write_the_rest(self) -> None:
        streams = self._streams
        streams.finish()
        since = time.monotonic()
        while not streams.written:
            if not self._signal:
                since = time.monotonic()
            elif time.monotonic() > max(since, streams.wrote_at) + _LAST_OUTPUT:
                return
            self._line.turn(time.monotonic() + _LAST_OUTPUT / 4)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._streams.say(f"mesh run: {printable(text)}")
