"""A backup: one tar file with the store, the settings and the keys, which is all that a head is."""

import os
import re
import shutil
import subprocess
import tarfile
import time
from contextlib import suppress
from tempfile import TemporaryDirectory

from mesh.dialects import shims
from mesh.errors import DeniedError, InvalidError, MeshError, UnavailableError
from mesh.folder import Folder
from mesh.local import processes, setup
from mesh.model.text import printable

_STORE = "store/mesh.db"
_PARTS = re.compile(r"store/mesh\.db|settings\.toml|host\.json|keys/\w[\w.-]*\.(key|json)")
_DEADLINE = 3600.0


def backup(folder: Folder, path: str) -> int:
    """Returns the next job id in the copy."""
    if os.path.isdir(folder.store) and not os.access(folder.store, os.R_OK):
        raise DeniedError(f"only its owner can copy the cluster in {printable(folder.path)}.")
    if not os.path.exists(folder.database):
        raise UnavailableError(
            f"there is no store in {printable(folder.path)}. Run this on the head."
        )
    if os.path.lexists(path) and not (os.path.isfile(path) and _is_backup(path)):
        raise InvalidError(f"{printable(path)} exists, and is not a backup. Choose another name.")
    try:
        with TemporaryDirectory(prefix=".backup-", dir=os.path.dirname(path)) as scratch:
            next_id = _store("copy", folder.database, f"{scratch}/db", "can't copy the store")
            names = ["settings.toml", "host.json", *(f"keys/{n}" for n in os.listdir(folder.keys))]
            with open(draft := f"{scratch}/tar", "wb") as file:
                os.fchmod(file.fileno(), 0o600)
                with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                    archive.add(f"{scratch}/db", _STORE)
                    for name in filter(_PARTS.fullmatch, names):
                        with suppress(FileNotFoundError):
                            archive.add(f"{folder.path}/{name}", name)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
    except OSError as error:
        raise MeshError(
            f"can't write {printable(path)}: {error.strerror}. Choose another place."
        ) from None
    return next_id


def _is_backup(path: str) -> bool:
    try:
        with tarfile.open(path) as archive:
            return getattr(archive.next(), "name", "") == _STORE
    except (tarfile.TarError, EOFError):
        return not os.path.getsize(path)  # as mktemp leaves it


def restore(folder: Folder, path: str, patience: float) -> tuple[int, str]:
    """Returns the next job id, and where the store that was there has gone, if any."""
    bad = f"{printable(path)} is not a whole backup"
    if not os.path.getsize(path) or not _is_backup(path):
        raise InvalidError(f"{bad}. Name a file that `mesh backup` wrote.")
    setup.make_folder(folder)
    with setup.alone(folder, patience), TemporaryDirectory(dir=folder.path) as scratch:
        if processes.agents(folder):
            raise InvalidError(f"agents run in {printable(folder.path)}. Run `mesh down` first.")
        try:
            names = _unpack(path, scratch)
        except (tarfile.TarError, EOFError) as error:
            raise InvalidError(f"{bad}: {error}. Try an older one.") from None
        if not {"settings.toml", "keys/broker.key"} <= {*names}:
            raise InvalidError(f"{bad}: it lacks the settings or the keys. Try an older one.")
        next_id = _store("jump", f"{scratch}/{_STORE}", folder.database, bad)
        aside = ""
        if os.path.exists(folder.database):
            os.rename(folder.store, aside := f"{folder.store}.replaced-{time.time_ns() // 10**6}")
            os.mkdir(folder.store, 0o700)
        with suppress(FileNotFoundError):
            os.unlink(folder.host)
        shims.write(folder.bin)
        # The store last: a folder without one shows that the restore must be repeated.
        for name in sorted(names, key=lambda name: name == _STORE):
            os.replace(f"{scratch}/{name}", f"{folder.path}/{name}")
    return next_id, aside


def _unpack(path: str, scratch: str) -> list[str]:
    """Only plain files under the names that we write, wherever else the archive points."""
    names = []
    with tarfile.open(path) as archive:
        for member in archive:
            wanted = member.isfile() and _PARTS.fullmatch(member.name)
            if wanted and (source := archive.extractfile(member)):
                os.makedirs(os.path.dirname(target := f"{scratch}/{member.name}"), exist_ok=True)
                with open(target, "wb") as file:
                    os.fchmod(file.fileno(), 0o644 if member.name == "host.json" else 0o600)
                    shutil.copyfileobj(source, file)
                    file.flush()
                    os.fsync(file.fileno())
                names.append(member.name)
    return list(dict.fromkeys(names))


def _store(action: str, first: str, second: str, failure: str) -> int:
    words = [*processes.python(), "-m", "agents.main", "store", action, first, second]
    try:
        done = subprocess.run(words, capture_output=True, timeout=_DEADLINE, check=False)
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{failure}: it took over an hour. Check the disks.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        raise MeshError(f"{failure}: {cause}.")
    return int(done.stdout)
