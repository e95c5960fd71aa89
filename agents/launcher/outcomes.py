"""How an attempt ended, as a code and in words."""

import os
import signal

from mesh.protocol.launcher import End


def plain(code: str, reason: str, exit_code: int | None = None, number: int | None = None) -> End:
    return End(
        code=code,
        reason=reason,
        exit_code=exit_code,
        signal=number,
        elapsed=0.0,
        cpu_time=0.0,
        peak_mem=0,
        survivors="",
    )


def of_status(status: int) -> End:
    """For a first process that ended so, as `wait` gives it."""
    exit_code = os.waitstatus_to_exitcode(status)
    if exit_code == 0:
        return plain("success", "", 0)
    if exit_code > 0:
        return plain("exit_code", f"exited with code {exit_code}", exit_code)
    number = -exit_code
    try:
        name = f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        name = f"signal {number}"
    return plain("signal", f"killed by {name}", 128 + number, number)


def stop_reason(code: str, time_limit: int) -> str:
    if code == "time_limit":
        minutes, seconds = divmod(time_limit, 60)
        limit = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        return f"reached its time limit of {limit}. Ask for more with --time."
    return "its node was shut down" if code == "shutdown" else "cancelled"
