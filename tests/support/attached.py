"""Commands that stay attached to their jobs, driven through pipes or a terminal."""

import fcntl
import os
import pty
import select
import signal
import struct
import termios
from contextlib import contextmanager
from subprocess import PIPE

DEADLINE = 60


def heed_signals():
    """A test run in the background or under nohup inherits some ignored."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def running(cluster, *words, verb="run", **options):
    options = {"stdout": PIPE, "stderr": PIPE, "preexec_fn": heed_signals} | options
    with cluster.spawn(verb, *words, **options) as command:
        try:
            yield command
        finally:
            command.kill()


def shell(cluster, script, *options, **more):
    return cluster.mesh("run", *options, "--", "sh", "-c", script, check=False, **more)


def read_until(fd, text):
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    seen = b""
    while text not in seen:
        assert poller.poll(DEADLINE * 1000), seen
        more = os.read(fd, 4096)
        assert more, seen
        seen += more
    return seen


class Terminal:
    def __init__(self):
        self.master, self.slave = pty.openpty()
        self.resize(30, 100)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys, until=""):
        os.write(self.master, keys.encode())
        return read_until(self.master, until.encode()).decode()


@contextmanager
def at_a_terminal(cluster, *words, **options):
    def take_control():
        heed_signals()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    terminal = Terminal()
    options |= dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave)
    options |= {"start_new_session": True, "preexec_fn": take_control}
    try:
        with running(cluster, *words, **options) as command:
            yield command, terminal
    finally:
        os.close(terminal.master)
        os.close(terminal.slave)
