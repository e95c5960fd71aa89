"""Making a folder a head's, or a joined host's."""

import os
import socket
from ipaddress import ip_address
from typing import Any, Literal

from mesh import settings
from mesh.daemon import host
from mesh.daemon.host import Host
from mesh.dialects import shims
from mesh.errors import DeniedError, InvalidError, UnavailableError
from mesh.folder import Folder, replace_file
from mesh.local import setup
from mesh.model.text import printable, valid
from mesh.protocol import BROKER, CONTROLLER, HEAD
from mesh.protocol.messages import Join, Ping, Verdict
from mesh.transport import addresses, handshake, keys, tokens
from mesh.transport.link import RefusedError

_PATIENCE = 8.0
_HOST_HEADER = "# This host's own settings, such as cpus or mem. The rest come from the head.\n"
_NEW_KEY = ".joining"  # no host can have this name


def init(folder: Folder, listen: str, values: dict[str, Any]) -> tuple[Host, str]:
    """Returns the head, and perhaps a warning. A head keeps its keys and its jobs."""
    known = _existing(folder)
    if known and not known.head:
        raise InvalidError(
            f"{printable(folder.path)} belongs to {known.name}, a {known.role} host. Set MESH_DIR"
            " to another folder."
        )
    try:
        addresses.check_own(listen)
        bound = addresses.resolved(listen).rpartition(":")[0].strip("[]")
    except OSError as error:
        raise InvalidError(
            f"can't listen on {listen}: {error.strerror}. Give one of this host's addresses."
        ) from None
    text = setup.edited(settings.read_text(folder.settings), values | {"listen": listen})
    settings.parse(text, folder.settings, host.misplaced(Host("", "", head=True)))
    setup.make_folder(folder)
    with setup.alone(folder, _PATIENCE):
        keys.provide(folder, {name: name for name in HEAD if name != BROKER})
        public, address = keys.load(folder, BROKER).public, addresses.from_outside(listen)
        head = (known or Host(public, address, head=True))._replace(broker=public, address=address)
        shims.write(folder.bin)
        host.save(folder, head)
        replace_file(folder.settings, text, durable=True)
    local = ip_address(bound).is_loopback
    return head, f"{listen} is a loopback address, which no other host can reach." if local else ""


def _existing(folder: Folder) -> Host | None:
    known = host.load(folder)
    # With `listen`, it is a head that has lost its host.json.
    if not (known or settings.load(folder.settings).listen) and os.path.exists(folder.database):
        raise InvalidError(
            f"{printable(folder.path)} holds a `mesh up` cluster. Set MESH_DIR to another folder."
        )
    return known


def join(
    folder: Folder,
    role: Literal["node", "login"],
    token: str,
    name: str | None,
    values: dict[str, Any],
) -> Host:
    """Safe to repeat: a host that is still a member stays one, whatever its token has become."""
    invitation, known = tokens.read(token), _existing(folder)
    address, broker = invitation.address, invitation.key.broker
    if invitation.role != role:
        raise InvalidError(
            f"the token is for a {invitation.role} agent. Make one with `mesh token --role {role}`."
        )
    if known and known.broker != broker:
        raise InvalidError(
            f"{printable(folder.path)} belongs to another cluster than the token's. Stop its agents"
            " and delete it, or choose another folder with --dir."
        )
    if known and known.head and role == "login":
        raise InvalidError("this is the head, which has a login agent. Run `mesh up`.")
    if known and known.head and (shared := [key for key in values if key in settings.OF_NODES]):
        raise InvalidError(
            f"on the head, {shared[0]} is every node's setting. Leave it out, or change it for all"
            " with `mesh up --set`."
        )
    text = setup.edited(settings.read_text(folder.settings) or _HOST_HEADER, values)
    settings.parse(text, folder.settings, host.misplaced(known or Host(broker, address)))
    setup.make_folder(folder)
    with setup.alone(folder, _PATIENCE):
        if known and known.name and _is_member(folder, known.name, address):
            if (role, name or known.name) != (known.role, known.name):
                raise InvalidError(
                    f"this host has joined as {known.name}, a {known.role} host. To change that,"
                    f" first run `mesh node remove {known.name}` on the head."
                )
            name = known.name
        else:
            name = valid(name or (known and known.name) or socket.gethostname().partition(".")[0])
            _enrol(folder, invitation, Join(name[:200], role, _own_key(folder, broker).public))
        if known and known.head:
            joined = known._replace(role=role, name=name)
        else:
            joined = Host(broker, address, role=role, name=name)
            replace_file(folder.broker_address, f"tcp://{address}\n", durable=True)
        shims.write(folder.bin)
        host.save(folder, joined)
        keys.discard(folder, _NEW_KEY)
        replace_file(folder.settings, text, durable=True)
    return joined


def _is_member(folder: Folder, name: str, address: str) -> bool:
    try:
        handshake.ask(address, keys.load(folder, name), BROKER, Ping(), _PATIENCE / 4)
    except (InvalidError, handshake.UnknownKeyError):
        return False
    except RefusedError as error:
        if error.removed:
            return False
        raise
    except UnavailableError:
        pass  # the head is down, and the agent will wait for it
    return True


def _own_key(folder: Folder, broker: str) -> keys.Key:
    """Kept from before it is offered, so that a try after a lost answer offers the same."""
    try:
        if (key := keys.load(folder, _NEW_KEY)).broker == broker:
            return key
    except InvalidError:
        pass
    keys.save(folder, _NEW_KEY, key := keys.new(broker))
    return key


def _enrol(folder: Folder, invitation: tokens.Invitation, ask: Join) -> None:
    verdict = handshake.ask(invitation.address, invitation.key, CONTROLLER, ask, _PATIENCE)
    if not isinstance(verdict, Verdict):
        raise DeniedError("the controller's answer makes no sense. Install the head's version.")
    if verdict.refusal:
        keys.discard(folder, _NEW_KEY)
        raise DeniedError(verdict.refusal)
    keys.save(folder, ask.name, keys.load(folder, _NEW_KEY))
