"""Logs as JSON lines. Pass fields with `extra`."""

import json
import logging
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Json(logging.Formatter):
    def __init__(self, agent: str) -> None:
        super().__init__()
        self._agent = agent

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "agent": self._agent,
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def start(agent: str, level: str, path: str | None) -> None:
    handler = (
        RotatingFileHandler(path, maxBytes=10 << 20, backupCount=2, delay=True)
        if path
        else logging.StreamHandler()
    )
    handler.setFormatter(_Json(agent))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.raiseExceptions = False  # a full disk must not stop the agent
