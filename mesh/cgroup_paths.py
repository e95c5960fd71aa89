"""Where this process's cgroups are. The launcher imports this, so it stays small."""

import os
import re


def own_cgroup(controller: str = "") -> str | None:
    """Its folder in the v2 hierarchy or, given a controller, in that one's v1 hierarchy."""
    try:
        memberships = [line.split(":", 2) for line in _lines("/proc/self/cgroup")]
        mounts = [line.split() for line in _lines("/proc/self/mountinfo")]
    except OSError:
        return None
    own = next((path for _, names, path in memberships if controller in names.split(",")), None)
    if own is None or ".." in own.split("/"):
        return None
    for mount in mounts:
        kind, options = mount[mount.index("-") + 1], mount[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            root, point = (_unescaped(field).rstrip("/") for field in mount[3:5])
            if f"{own}/".startswith(f"{root}/"):
                return (point + own[len(root) :]).rstrip("/")
    return None


def _lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        return [os.fsdecode(line) for line in file.read().split(b"\n") if line]


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
