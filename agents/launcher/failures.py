"""Why a launch failed, in words that say what to do about it."""

import errno
import os

# The node's trouble whatever the path was, so another node may do better.
_NODE_ERRORS = (errno.ENOMEM, errno.ENFILE)
_LONGEST_STRING = 32 * os.sysconf("SC_PAGE_SIZE")


class LaunchError(Exception):
    def __init__(self, code: str, reason: str, exit_code: int | None = None) -> None:
        self.code, self.reason, self.exit_code = code, reason, exit_code


def shown(name: bytes) -> str:
    """A user's bytes as one line that is safe to print."""
    text = name[:1000].decode(errors="backslashreplace") + ("..." if len(name) > 1000 else "")
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) + '"'


def refused(reason: str) -> LaunchError:
    return LaunchError("refused", reason)


def failed(what: str, error: OSError, mend: str, exit_code: int = 1) -> LaunchError:
    if error.errno in _NODE_ERRORS:
        return refused(f"{what}: {error.strerror}")
    return LaunchError("launch_failed", f"{what}: {error.strerror}. {mend}", exit_code)


def bad_folder(path: bytes, error: OSError) -> LaunchError:
    mend = "Create it on the node" if error.errno == errno.ENOENT else "Check it on the node"
    what = f"can't enter the folder {shown(path)}"
    return failed(what, error, f"{mend}, or choose another with --chdir.")


def bad_file(role: str, path: bytes, error: OSError) -> LaunchError:
    if role == "input":
        mend = "Check that it can be read on the node."
    elif error.errno == errno.ENOENT:
        mend = f"Create its folder, or choose another path with --{role}."
    else:
        mend = f"Choose a file that you can write with --{role}."
    return failed(f"can't open the {role} file {shown(path)}", error, mend)


def bad_command(name: bytes, error: OSError, *, interpreter: bool) -> LaunchError:
    missing = error.errno in (errno.ENOENT, errno.ENOTDIR)
    if interpreter:
        what, mend = f"can't run the script's interpreter {shown(name)}", "Correct its #! line."
        if name.endswith(b"\r"):
            mend = "It has Windows line ends: convert it with dos2unix."
    else:
        what, mend = f"can't run {shown(name)}", "Check the file on the node."
        if missing and b"/" in name:
            mend = "Check that the path exists on the node."
        elif missing:
            mend = "Check its spelling and the job's PATH, or give its full path."
        elif error.errno == errno.EACCES:
            mend = "Check that it is a program, and allow it with chmod +x."
        elif error.errno == errno.ENOEXEC:
            mend = "Check that it was built for this node."
    return failed(what, error, mend, 127 if missing else 126)


def lost_interpreter(path: bytes, interpreter: bytes, error: OSError) -> LaunchError:
    """The kernel says that a file is missing when it is the file's interpreter that is."""
    if not interpreter:
        what = f"can't run {shown(path)}, whose loader is missing"
        return failed(what, error, "Check that it was built for this node.", 126)
    what = f"can't run {shown(interpreter)}, the interpreter of {shown(path)}"
    return failed(what, error, "Correct its #! line.", 127)


def too_long(argv: list[bytes], environment: dict[bytes, bytes]) -> LaunchError:
    sizes = [(len(word) + 1, f"argument {number}") for number, word in enumerate(argv)]
    sizes += [(len(k) + len(v) + 2, f"the variable {shown(k)}") for k, v in environment.items()]
    size, name = max(sizes)
    if size > _LONGEST_STRING:
        reason = (
            f"{name} has {size - 1:,} bytes, and Linux passes at most {_LONGEST_STRING - 1:,} in"
            " one. Put it in a file."
        )
    else:
        total = sum(size + 8 for size, _ in sizes)
        reason = (
            f"the arguments and environment take {total:,} bytes, and Linux passes at most"
            f" {os.sysconf('SC_ARG_MAX'):,} under this stack limit. Shorten them, or raise"
            " `ulimit -s`."
        )
    return LaunchError("launch_failed", f"can't run {shown(argv[0])}: {reason}", 126)
