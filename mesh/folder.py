"""The cluster's folder, and where everything lies in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_SOCKET_PATH_BYTES = 107


class Folder:
    """Paths are plain strings, because commands can't afford to import pathlib."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        chosen = path or os.environ.get("MESH_DIR") or os.path.join(state, "jobmesh")
        self.path = os.path.abspath(os.path.expanduser(chosen))
        self.settings = f"{self.path}/settings.toml"
        self.socket = f"{self.path}/mesh.sock"
        self.keys = f"{self.path}/keys"
        self.store = f"{self.path}/store"
        self.bin = f"{self.path}/bin"
        self.logs = f"{self.path}/logs"
        self.run = f"{self.path}/run"
        self.spool = f"{self.path}/spool"
        self.broker_address = f"{self.run}/broker.address"


@contextmanager
def socket_address(path: str) -> Iterator[str]:
    """An address by which to bind or connect to `path`, however long that is."""
    if len(os.fsencode(path)) <= _SOCKET_PATH_BYTES:
        yield path
        return
    parent = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{parent}/{os.path.basename(path)}"
    finally:
        os.close(parent)


def replace_file(path: str, text: str, *, durable: bool = False) -> None:
    """Write a private file so that readers see all of it or none."""
    draft = f"{path}.{os.getpid()}.new"
    try:
        with open(draft, "w", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        if os.path.exists(draft):
            os.unlink(draft)
        raise
