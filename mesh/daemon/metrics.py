"""The metrics that every process has, and the server for them."""

from collections.abc import Iterable
from typing import TypeVar

from prometheus_client import Counter, disable_created_metrics, start_http_server
from prometheus_client.metrics import MetricWrapperBase

M = TypeVar("M", bound=MetricWrapperBase)

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


def series(metric: M, values: Iterable[str]) -> dict[str, M]:
    """One series for each value of the metric's label, at zero before its first event."""
    return {value: metric.labels(value) for value in values}


DROPPED = series(
    Counter("mesh_messages_dropped", "Messages dropped, by cause.", ["cause"]),
    ["malformed", "version", "oversize", "unreachable", "backlog", "forbidden"],
)
TIMEOUTS = series(
    Counter("mesh_timeouts", "Waits that reached their deadline, by operation.", ["operation"]),
    ["broker", "call", "client", "launch", "stop", "heartbeat", "node", "launcher", "scheduler"],
)
FAULTS = Counter("mesh_internal_errors", "Unexpected errors that the agent logged and survived.")


def serve(address: str, port: int) -> int:
    """Serve from threads of its own, on `port` if that is free. Returns the port in use."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        server, _ = start_http_server(port, address)
    except OSError:
        server, _ = start_http_server(0, address)
    # A scraper that connects and says nothing would otherwise hold its thread for ever.
    server.RequestHandlerClass.timeout = 10  # type: ignore[attr-defined]
    return server.server_port
