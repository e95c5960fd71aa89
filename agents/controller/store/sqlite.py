"""The store in SQLite. When `commit` returns, the changes are on the disk."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from agents.controller.core.stored import ENTRY_TYPES, Changes, Meta, Receipt, Snapshot, TaskRow
from agents.controller.store import schema
from mesh.model.jobs import Event, Job, Step
from mesh.model.states import ENDED

_BUSY_SECONDS = 1.0  # nothing else should write; an administrator's sqlite3 shell might
# For this long after a start, since a step of the wall clock during a restart ages them all.
_SPARE_RECEIPTS = 3600.0
_BALLAST = 256 << 10

_encode = msgspec.msgpack.Encoder().encode
_job = msgspec.msgpack.Decoder(Job).decode
_step = msgspec.msgpack.Decoder(Step).decode
_event = msgspec.msgpack.Decoder(Event).decode
_receipt = msgspec.msgpack.Decoder(Receipt).decode


def _job_row(job: Job) -> tuple[object, ...]:
    place = job.id, job.array, job.index, job.state not in ENDED
    return *place, job.state, job.exit_code or 0, job.ended_at, _encode(job)


class StoreError(Exception):
    """A write failed. It may or may not be in the store: load again to find out."""


class SqliteStore:
    def __init__(self, path: str, cluster: str) -> None:
        """`cluster` is the id to give a new store."""
        self.lock_wait = 0.0  # of the last write
        self._prune_from: float | None = None
        self._db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            schema.migrate(self._db, path)
            if not self._one("SELECT epoch FROM meta"):
                self._db.execute("INSERT INTO meta VALUES (0, ?, NULL)", [_encode(Meta(cluster))])
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def load(self) -> Snapshot:
        epoch, meta = self._one("SELECT epoch, body FROM meta")
        jobs = self._db.execute("SELECT body FROM jobs WHERE live ORDER BY id")
        entries = self._db.execute("SELECT type, body FROM entries ORDER BY type, name")
        steps = self._db.execute("SELECT body FROM steps WHERE live ORDER BY job, attempt, number")
        return Snapshot(
            epoch,
            msgspec.msgpack.decode(meta, type=Meta),
            [_job(body) for [body] in jobs],
            [msgspec.msgpack.decode(body, type=ENTRY_TYPES[kind]) for kind, body in entries],
            [_step(body) for [body] in steps],
        )

    def begin_epoch(self) -> None:
        """Fences off any earlier controller, and proves that there is room to work."""
        self._prune_from = None
        with self._transaction():
            self._db.execute("UPDATE meta SET ballast = zeroblob(?)", [_BALLAST])
        with self._transaction():
            self._db.execute("UPDATE meta SET epoch = epoch + 1, ballast = NULL")

    def commit(self, epoch: int, changes: Changes) -> None:
        assert changes.meta
        db = self._db
        with self._transaction():
            meta = _encode(changes.meta), epoch
            if not db.execute("UPDATE meta SET body = ? WHERE epoch = ?", meta).rowcount:
                raise StoreError("another controller has taken over the store")
            db.executemany(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET"
                " live = excluded.live, state = excluded.state, exit_code = excluded.exit_code,"
                " ended_at = excluded.ended_at, body = excluded.body",
                map(_job_row, changes.jobs.values()),
            )
            db.executemany(
                "REPLACE INTO steps VALUES (?, ?, ?, ?, ?)",
                [(*key, s.ended_at is None, _encode(s)) for key, s in changes.steps.items()],
            )
            db.executemany(
                "INSERT INTO events VALUES (?, ?, ?)",
                [(event.job, event.number, _encode(event)) for event in changes.events],
            )
            db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", changes.blobs.items())
            if changes.receipts:
                db.executemany(
                    "INSERT INTO receipts VALUES (?, ?, ?, ?)",
                    [
                        (*key, each.keep_until, _encode(each))
                        for key, each in changes.receipts.items()
                    ],
                )
            self._prune_from = self._prune_from or changes.meta.clock + _SPARE_RECEIPTS
            if changes.receipts and changes.meta.clock > self._prune_from:
                db.execute(
                    "DELETE FROM receipts WHERE rowid IN"
                    " (SELECT rowid FROM receipts WHERE keep_until < ? LIMIT 1000)",
                    [changes.meta.clock],
                )
            for key, entry in changes.entries.items():
                if entry is None:
                    db.execute("DELETE FROM entries WHERE type = ? AND name = ?", key)
                else:
                    db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (*key, _encode(entry)))

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            with self._db:
                try:
                    self._db.execute("BEGIN IMMEDIATE")
                finally:
                    self.lock_wait = time.monotonic() - began
                yield
        except sqlite3.OperationalError as error:
            raise StoreError(str(error)) from error

    def _one(self, query: str, *values: object) -> Any:
        rows = self._db.execute(query, values).fetchall()
        return rows[0] if rows else None

    def job(self, number: int) -> Job | None:
        row = self._one("SELECT body FROM jobs WHERE id = ?", number)
        return _job(row[0]) if row else None

    def task(self, array: int, index: int) -> Job | None:
        row = self._one("SELECT body FROM jobs WHERE array_id = ? AND task = ?", array, index)
        return _job(row[0]) if row else None

    def task_rows(self, array: int, first: int, last: int) -> list[TaskRow]:
        chosen = "array_id = ? AND task BETWEEN ? AND ?"
        query = f"SELECT task, id, state, exit_code FROM jobs WHERE {chosen}"
        return list(map(TaskRow._make, self._db.execute(query, (array, first, last))))

    def jobs(self, after: int, limit: int, array: int | None = None) -> list[Job]:
        of_array = "" if array is None else "AND array_id = :array"
        query = f"SELECT body FROM jobs WHERE id > :after {of_array} ORDER BY id LIMIT :limit"
        rows = self._db.execute(query, {"after": after, "limit": limit, "array": array})
        return [_job(body) for [body] in rows]

    def jobs_since(self, since: float, after: int, limit: int) -> list[Job]:
        query = """SELECT body FROM jobs WHERE id IN (
            SELECT * FROM (SELECT id FROM jobs WHERE live AND id > :after ORDER BY id LIMIT :limit)
            UNION ALL SELECT * FROM (
                SELECT id FROM jobs INDEXED BY ended_jobs
                WHERE NOT live AND ended_at >= :since AND id > :after ORDER BY id LIMIT :limit)
        ) ORDER BY id LIMIT :limit"""
        rows = self._db.execute(query, {"since": since, "after": after, "limit": limit})
        return [_job(body) for [body] in rows]

    def steps(self, job: int, attempt: int, number: int, limit: int) -> list[Step]:
        chosen = "job = ? AND (attempt, number) >= (?, ?)"
        query = f"SELECT body FROM steps WHERE {chosen} ORDER BY attempt, number LIMIT ?"
        return [_step(body) for [body] in self._db.execute(query, (job, attempt, number, limit))]

    def events(self, job: int, after: int, limit: int) -> list[Event]:
        query = "SELECT body FROM events WHERE job = ? AND number > ? ORDER BY number LIMIT ?"
        return [_event(body) for [body] in self._db.execute(query, (job, after, limit))]

    def blob(self, name: bytes) -> bytes:
        data: bytes = self._one("SELECT data FROM blobs WHERE hash = ?", name)[0]
        return data

    def receipt(self, uid: int, key: str) -> Receipt | None:
        row = self._one("SELECT body FROM receipts WHERE uid = ? AND key = ?", uid, key)
        return _receipt(row[0]) if row else None
