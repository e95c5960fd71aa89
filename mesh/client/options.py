"""The keyword arguments of `Client.submit` and `Client.update`, for type checkers."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypedDict

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class _Shared(TypedDict, total=False):
    name: str | None
    queue: str | None
    account: str | None
    comment: str | None
    cpus: int | str | None
    mem: int | str | None
    gpus: int | str | None
    nodes: int | str | None
    time: float | str | timedelta | None
    nice: int | None
    begin: float | str | datetime | None
    dependency: str | None


class SubmitOptions(_Shared, total=False):
    array: str | Sequence[int] | None
    input: Word | None
    output: Word | None
    error: Word | None
    chdir: Word | None
    env: Mapping[str, str] | Mapping[bytes, bytes] | None
    mail_on: str | Sequence[str] | None
    mail_to: str | None
    hold: bool
    requeue: bool
    reservation: str | None
    tasks: int | None
    tasks_per_node: int | None
    features: str | Sequence[str] | None
    exclusive: bool
    on: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    groups: Sequence[str | dict[str, int | str]] | None


class UpdateOptions(_Shared, total=False):
    boost: int | None
    throttle: int | None
