"""Runs one of the dialects' commands, and turns whatever goes wrong into a message."""

import gc
import sys

from mesh.cli import output
from mesh.dialects.report import StopError, say
from mesh.errors import MeshError, UnansweredError

COMMANDS = {
    **dict.fromkeys(("sbatch", "srun", "salloc", "squeue", "sacct"), "slurm"),
    **dict.fromkeys(("scancel", "scontrol", "sinfo", "sacctmgr", "sshare"), "slurm"),
    **dict.fromkeys(("qsub", "qstat", "qdel", "qhold", "qrls", "qrerun"), "pbs"),
    **dict.fromkeys(("qalter", "qsig", "pbsnodes", "qmgr", "tracejob", "pbsdsh"), "pbs"),
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(command: str) -> int:
    # Collecting while modules load, and again at exit, is a tenth of a short command's time.
    gc.set_threshold(100_000)
    status = execute(command, sys.argv[1:])
    gc.freeze()
    return status


def execute(command: str, words: list[str]) -> int:
    slurm = COMMANDS[command] == "slurm"
    start = f"{command}: error:" if slurm else f"{command}:"
    try:
        output.prepare()
        try:
            __import__(name := f"mesh.dialects.{COMMANDS[command]}.{command}")
            status: int = sys.modules[name].main(words)
            return status
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        output.discard()
        return _PIPE_CLOSED
    except StopError as stop:
        say(*stop.lines)
        return stop.exit_status
    except MeshError as error:
        doubt = " The change may have been made: check before you repeat it."
        say(f"{start} {error}{doubt if isinstance(error, UnansweredError) else ''}")
        return 1 if slurm else error.exit_status
    except OSError as error:
        output.discard()
        path = f"{error.filename!r}: " if isinstance(error.filename, str | bytes) else ""
        say(f"{start} {path}{error.strerror or error}.")
        return 1
