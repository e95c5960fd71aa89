"""From the fork to the exec. Whatever may block on a user's path or name happens here.

The child tells the launcher what it is about to do, and why it failed, as lines on a pipe that the
exec closes. It runs nothing until the launcher has journalled it and opened the gate.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps results in enums, at some cost
import errno
import os
import pwd
import resource
from contextlib import suppress
from typing import NamedTuple, NoReturn

from agents.launcher import failures
from agents.launcher.containment import Containment, Enclosure
from agents.launcher.failures import LaunchError, shown
from mesh.protocol.launcher import Start

_SHELL = b"/bin/sh"
_DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
_LIMITS = {name[7:]: getattr(resource, name) for name in dir(resource) if name[:7] == "RLIMIT_"}
# As it was before the launcher raised its own.
_INHERITED_NOFILE = resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Plumbing(NamedTuple):
    gate: int
    status: int
    pipes: dict[int, int]  # for the standard descriptors that are streamed
    script: bytes  # its path in the spool, if there is one


def run(start: Start, plumbing: Plumbing, containment: Containment, own: Enclosure) -> NoReturn:
    status, exit_code = plumbing.status, 1
    try:
        try:
            _detach(plumbing)
            if not os.read(plumbing.gate, 1):
                os._exit(1)
            containment.enter(own)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            _launch(start, plumbing)
        except LaunchError as error:
            failure = error
        except ValueError as error:  # such as a NUL in a path
            failure = LaunchError("launch_failed", f"can't start the job: {error}.", 1)
        except Exception as error:
            failure = failures.refused(f"can't prepare the job's process: {error!r}")
        exit_code = failure.exit_code or 1
        _tell(status, f"{failure.code} {failure.reason}")
        # A command that is attached gets the reason with the job's end, and prints it itself.
        if failure.code == "launch_failed" and 2 not in plumbing.pipes:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, (_signal.SIGPIPE, _signal.SIGXFSZ))
            os.write(2, f"mesh: {failure.reason}\n".encode())
    finally:
        os._exit(exit_code)


def _tell(status: int, line: str) -> None:
    os.write(status, line.encode(errors="backslashreplace") + b"\n")


def _detach(plumbing: Plumbing) -> None:
    """Let go of all that is the launcher's. Blocked, we would hold other jobs' pipes open."""
    os.setsid()
    os.dup2(1, 2)  # the launcher's 0 and 1 are /dev/null, and its 2 is the log
    for standard, fd in plumbing.pipes.items():
        os.dup2(fd, standard)
    low, high = sorted((plumbing.gate, plumbing.status))
    os.closerange(3, low)
    os.closerange(low + 1, high)
    os.closerange(high + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def _launch(start: Start, plumbing: Plumbing) -> NoReturn:
    script = plumbing.script
    if start["uid"] != os.geteuid():
        held = os.open(script, os.O_RDONLY) if script else -1
        _tell(plumbing.status, f"doing looking up the user {start['user']!r}")
        _become(start["user"], start["uid"], start["gid"])
        if script and not os.access(script, os.R_OK):
            # A folder above the spool is closed to the user, but a descriptor leads past it.
            os.set_inheritable(held, True)
            script = b"/proc/self/fd/%d" % held
    os.umask(start["umask"])
    _open_files(start, plumbing)
    environment = _environment(start)
    argv = list(start["argv"])
    if script:
        argv = [*(_interpreter(start["script"] or b"") or [_SHELL]), script, *argv]
    _tell(plumbing.status, "doing loading its program")
    _limit(start["rlimits"])
    _execute(argv or [b""], environment, interpreter=bool(script))


def _become(user: str, uid: int, gid: int) -> None:
    try:
        known = pwd.getpwnam(user).pw_uid
    except KeyError:
        # Someone whom the submitting host has no name for goes by their number.
        if user != str(uid):
            raise failures.refused(f"there is no user {user!r} on this node") from None
        os.setgroups([gid])
    else:
        if known != uid:
            raise failures.refused(f"the user {user!r} has uid {known} on this node, not {uid}")
        os.initgroups(user, gid)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def _open_files(start: Start, plumbing: Plumbing) -> None:
    _tell(plumbing.status, "doing entering its folder")
    lost = None
    try:
        os.chdir(start["cwd"])
    except OSError as error:
        lost = failures.bad_folder(start["cwd"], error)
    output, errors = start["output"], start["error"]
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if start["truncate"] else 0)
    try:
        # Errors first, so that they can hold the reason for any later failure.
        if errors and errors != output:
            _open("error", errors, writing, (2,), plumbing.status)
            if output:
                _open("output", output, writing, (1,), plumbing.status)
        elif output:
            _open("output", output, writing, (1, 2), plumbing.status)
    except LaunchError as error:
        raise lost or error from None
    if lost:
        raise lost
    if start["input"]:
        _open("input", start["input"], os.O_RDONLY, (0,), plumbing.status)


def _open(role: str, path: bytes, flags: int, targets: tuple[int, ...], status: int) -> None:
    _tell(status, f"doing opening its {role} file")
    try:
        fd = os.open(path, flags | os.O_NOCTTY, 0o666)
    except OSError as error:
        raise failures.bad_file(role, path, error) from None
    for target in targets:
        os.dup2(fd, target)


def subjects(start: Start) -> dict[str, bytes]:
    """The path behind each thing that the child may say it is doing."""
    return {
        "entering its folder": start["cwd"],
        "opening its input file": start["input"],
        "opening its output file": start["output"],
        "opening its error file": start["error"],
        "loading its program": start["argv"][0]
        if start["script"] is None and start["argv"]
        else b"",
    }


def blocked_note(doing: str, paths: dict[str, bytes]) -> str:
    path = paths.get(doing)
    if not path:
        return f"hasn't started: it is blocked {doing}"
    cause = "a FIFO with nobody at its other end, or " if doing.endswith("file") else ""
    return f"hasn't started: it is blocked {doing} {shown(path)} ({cause}a hung file system?)"


def _environment(start: Start) -> dict[bytes, bytes]:
    environment = {}
    for entry in (*start["environment"].split(b"\0"), *start["variables"]):
        name, equals, value = entry.partition(b"=")
        if name and equals:
            environment[name] = value
        else:
            environment.pop(name, None)
    return environment


def _limit(rlimits: tuple[tuple[str, int], ...]) -> None:
    """Last of all, because this interpreter might not run within them."""
    for name, soft in ({"NOFILE": _INHERITED_NOFILE} | dict(rlimits)).items():
        if name in _LIMITS:
            hard = resource.getrlimit(_LIMITS[name])[1]
            capped = soft < 0 or soft >= 1 << 63 or 0 <= hard < soft
            resource.setrlimit(_LIMITS[name], (hard if capped else soft, hard))


def _interpreter(script: bytes) -> list[bytes]:
    """As the kernel reads a #! line: a program, and at most one argument."""
    if not script.startswith(b"#!"):
        return []
    line = script[2:4096].partition(b"\n")[0].partition(b"\0")[0].strip(b" \t")
    program = line.replace(b"\t", b" ").partition(b" ")[0]
    return [word for word in (program, line[len(program) :].lstrip(b" \t")) if word]


def _execute(argv: list[bytes], environment: dict[bytes, bytes], *, interpreter: bool) -> NoReturn:
    """Search as execvp does, but on the job's PATH."""
    name = argv[0]
    paths = [name] if name else []
    if name and b"/" not in name:
        folders = environment.get(b"PATH", _DEFAULT_PATH).split(b":")
        paths = [(folder or b".") + b"/" + name for folder in folders]
    failure = None
    for path in paths:
        # Cheaper than an exec that fails, and it tells a missing file from a missing interpreter.
        if len(paths) > 1 and not os.access(path, os.F_OK):
            continue
        try:
            try:
                os.execve(path, argv, environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC or b"\0" in _head(path):
                    raise
                os.execve(_SHELL, [_SHELL, path, *argv[1:]], environment)
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise failures.too_long(argv, environment) from None
            if error.errno == errno.ENOENT and os.access(path, os.F_OK):
                raise failures.lost_interpreter(
                    path, [*_interpreter(_head(path)), b""][0], error
                ) from None
            failure = failure or failures.bad_command(path, error, interpreter=interpreter)
    missing = OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    raise failure or failures.bad_command(name, missing, interpreter=interpreter)


def _head(path: bytes) -> bytes:
    with suppress(OSError):
        return os.read(os.open(path, os.O_RDONLY), 256)
    return b""
