"""The life of a broker or agent process, from its claim to SIGTERM."""

import argparse
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from mesh import __version__, settings
from mesh.daemon import claim, logs, metrics
from mesh.errors import MeshError, UnavailableError
from mesh.folder import Folder
from mesh.settings import Settings

log = logging.getLogger(__name__)


@dataclass
class Context:
    """What a service is given."""

    name: str
    folder: Folder
    settings: Settings
    _claim: int
    _ready: bool = False

    def ready(self) -> None:
        """Tell `mesh up` that this process has joined the cluster. Cheap to repeat."""
        if not self._ready:
            self._ready = True
            claim.write_facts(self._claim, claim.read_facts(self._claim) | {"ready": True})
            log.info("ready")


Service = Callable[[Context], Awaitable[None]]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", help="the cluster's folder (default: MESH_DIR)")
    parser.add_argument("--log", metavar="FILE", help="log here, not to standard error")
    parser.add_argument("--version", action="version", version=f"jobmesh {__version__}")


def run(name: str, args: argparse.Namespace, service: Service) -> int:
    try:
        folder = Folder(args.dir)
        if not os.path.exists(folder.settings):
            raise UnavailableError(f"there is no cluster in {folder.path}. Run `mesh up`.")
        chosen = settings.load(folder.settings)
        os.umask(0o077)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        held = claim.take(f"{folder.run}/{name}.lock", f"the {name} of {folder.path}")
        logs.start(name, chosen.log_level, args.log)
        _serve_metrics(held, getattr(args, "role", name), chosen)
        log.info("started", extra={"pid": os.getpid(), "version": __version__})
        gc.freeze()  # what was imported needn't be walked again
        anyio.run(_until_stopped, service, Context(name, folder, chosen, held))
    except (MeshError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    return 0


def _serve_metrics(held: int, role: str, chosen: Settings) -> None:
    address = chosen.metrics_address
    port = metrics.serve(address, role, chosen.metrics_port, claim.read_facts(held).get("port", 0))
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"
    claim.write_facts(held, {"pid": os.getpid(), "port": port, "metrics_url": url})


async def _until_stopped(service: Service, context: Context) -> None:
    failure: MeshError | OSError | None = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_stop_on_signal, tasks.cancel_scope)
        tasks.start_soon(metrics.watch_loop)
        tasks.start_soon(_stop_without_folder, tasks.cancel_scope, context.folder)
        try:
            await service(context)
        except (MeshError, OSError) as error:
            failure = error  # raised below, bare, where the task group can't wrap it
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def _stop_on_signal(scope: anyio.CancelScope) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async for number in signals:
            log.info("stopping", extra={"signal": number.name})
            scope.cancel()


async def _stop_without_folder(scope: anyio.CancelScope, folder: Folder) -> None:
    """Once the folder is deleted, `mesh down` can no longer find this process."""
    held = os.open(folder.run, os.O_PATH)
    while os.fstat(held).st_nlink:
        await anyio.sleep(2)
    log.error("stopping: the cluster's folder was deleted")
    scope.cancel()
