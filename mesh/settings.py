"""The cluster's one settings file."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from mesh.errors import InvalidError
from mesh.model import limits
from mesh.model.text import printable, quoted, suggestion
from mesh.model.units import parse_size

Reader = Callable[[object], Any]
FILE_BYTES = 1 << 20


def _number(kind: type, low: float, high: float, what: str) -> Reader:
    def read(value: object) -> Any:
        try:
            number = kind(str(value))
        except ValueError:
            number = None
        if number is None or not low <= number <= high:
            raise InvalidError(f"needs {what} from {low:,} to {high:,}, not {quoted(str(value))}.")
        return number

    return read


def _count(low: int, high: int) -> Reader:
    return _number(int, low, high, "a whole number")


def _seconds(low: float) -> Reader:
    return _number(float, low, 1_000_000, "a number of seconds")


def _size(value: object) -> int:
    try:
        return parse_size(str(value))
    except InvalidError:
        raise InvalidError(f'needs a size such as "16G", not {quoted(str(value))}.') from None


def _choice(*choices: str) -> Reader:
    def read(value: object) -> str:
        if str(value).lower() not in choices:
            raise InvalidError(f"needs one of {', '.join(choices)}, not {quoted(str(value))}.")
        return str(value).lower()

    return read


def _names(value: object) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InvalidError('needs a list of names, such as ["ana", "ben"].')
    return tuple(names)


def _address(value: object) -> str:
    from ipaddress import ip_address

    try:
        return str(ip_address(str(value)))
    except ValueError:
        raise InvalidError(
            f'needs an IP address such as "127.0.0.1", not {quoted(str(value))}.'
        ) from None


def _setting(default: Any, read: Reader) -> Any:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class Settings:
    """Each is described in docs/settings.md."""

    nodes: int = _setting(1, _count(0, 10_000))
    cpus: int | None = _setting(None, _count(1, limits.COUNT))
    mem: int | None = _setting(None, _size)
    gpus: int | None = _setting(None, _count(0, 1024))
    kill_wait: float = _setting(10.0, _seconds(0))
    heartbeat: float = _setting(1.0, _seconds(0.05))
    node_lost_after: float = _setting(120.0, _seconds(0.5))
    stuck_after: float = _setting(15.0, _seconds(0.1))
    detach_after: float = _setting(30.0, _seconds(1))
    max_requeues: int = _setting(5, _count(0, 1000))
    max_refusals: int = _setting(3, _count(1, 1000))
    policy: Literal["default", "easy", "fcfs"] = _setting(
        "default", _choice("default", "easy", "fcfs")
    )
    operators: tuple[str, ...] = _setting((), _names)
    metrics_address: str = _setting("127.0.0.1", _address)
    metrics_port: int = _setting(0, _count(0, 65_531))
    log_level: str = _setting("info", _choice("debug", "info", "warning", "error"))


READERS: dict[str, Reader] = {each.name: each.metadata["read"] for each in fields(Settings)}


def read_value(key: str, value: object) -> tuple[str, Any]:
    """A setting's proper name and its checked value."""
    name = key.strip().lower().replace("-", "_")
    if name not in READERS:
        raise InvalidError(f"there is no setting {quoted(key)}. {suggestion(name, [*READERS])}")
    try:
        return name, READERS[name](value)
    except InvalidError as error:
        raise InvalidError(f"{name} {error}") from None


def read_text(path: str) -> str:
    """The file's text, or nothing if there is no file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(FILE_BYTES + 1)
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise InvalidError(f"{printable(path)} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise InvalidError(f"can't read {printable(path)}: {error.strerror}.") from None
    if len(text) > FILE_BYTES:
        raise InvalidError(f"{printable(path)} is over the limit of 1 MiB. Is it the right file?")
    return text


def parse(text: str, path: str) -> Settings:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(
            f"{printable(path)}: {printable(str(error))}. Write each setting as key = value, with"
            " text in straight quotes."
        ) from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        try:
            name, checked = read_value(key, value)
            if name in values:
                raise InvalidError(f"{name} is set twice. Remove one.")
            values[name] = checked
        except InvalidError as error:
            found = re.search(rf"(?m)^[ \t\[\"']*{re.escape(key)}\b", text)
            line = text.count("\n", 0, found.start()) + 1 if found else 1
            raise InvalidError(f"{printable(path)}, line {line}: {error}") from None
    return Settings(**values)


def load(path: str) -> Settings:
    return parse(read_text(path), path)
