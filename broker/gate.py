"""The allow-list. Without this handler, CURVE would accept any key."""

import logging
import os

import zmq
from prometheus_client import Counter
from zmq.utils import z85

from mesh.folder import Folder
from mesh.transport import keys
from mesh.transport.sockets import NOW, new_socket, readable, wait_readable

log = logging.getLogger(__name__)

REFUSED = Counter("mesh_broker_refused_keys", "Connections refused for an unknown key.")


class Gate:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._allowed: dict[str, tuple[str, str]] = {}
        self._version = (0, 0)
        self._socket = new_socket(zmq.REP)
        self._socket.bind("inproc://zeromq.zap.01")

    async def serve(self) -> None:
        while True:
            await wait_readable(self._socket)
            while readable(self._socket):
                version, request, _, address, _, mechanism, *proof = self._socket.recv_multipart()
                known = mechanism == b"CURVE" and self._who(z85.encode(proof[0]).decode())
                if known:
                    verdict = [b"200", b"OK", "{1} {0}".format(*known).encode()]
                else:
                    REFUSED.inc()
                    log.warning("refused an unknown key", extra={"address": address.decode()})
                    verdict = [b"400", b"unknown key", b""]
                self._socket.send_multipart([version, request, *verdict, b""], NOW)

    def _who(self, public: str) -> tuple[str, str] | None:
        try:
            status = os.stat(keys.allowed_path(self._folder))
            if (version := (status.st_ino, status.st_mtime_ns)) != self._version:
                self._allowed, self._version = keys.load_allowed(self._folder), version
        except (OSError, ValueError) as error:
            log.error("can't read the allow-list; keeping the last", extra={"error": str(error)})
        return self._allowed.get(public)
