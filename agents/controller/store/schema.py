"""The store's tables. A released migration never changes: add another.

Bodies are msgpack records from `mesh.model`. The other columns exist to find them by.
"""

import sqlite3

from mesh.errors import UnavailableError

# The schema's version is the number of these that have been applied.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE meta (epoch INTEGER NOT NULL, body BLOB NOT NULL, ballast BLOB)",
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY, array_id INTEGER, task INTEGER, live INTEGER NOT NULL,
            state TEXT NOT NULL, exit_code INTEGER NOT NULL, ended_at REAL, body BLOB NOT NULL)""",
        "CREATE INDEX live_jobs ON jobs (id) WHERE live",
        "CREATE UNIQUE INDEX tasks_by_index ON jobs (array_id, task) WHERE array_id IS NOT NULL",
        "CREATE INDEX tasks_by_id ON jobs (array_id, id) WHERE array_id IS NOT NULL",
        "CREATE INDEX ended_jobs ON jobs (ended_at) WHERE NOT live",
        """CREATE TABLE steps (
            job INTEGER, attempt INTEGER, number INTEGER, live INTEGER NOT NULL, body BLOB NOT NULL,
            PRIMARY KEY (job, attempt, number))""",
        "CREATE INDEX live_steps ON steps (job, attempt, number) WHERE live",
        """CREATE TABLE events (
            job INTEGER, number INTEGER, body BLOB NOT NULL, PRIMARY KEY (job, number)
        ) WITHOUT ROWID""",
        "CREATE TABLE blobs (hash BLOB PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE receipts (
            uid INTEGER, key TEXT, keep_until REAL, body BLOB NOT NULL, PRIMARY KEY (uid, key))""",
        "CREATE INDEX receipts_by_age ON receipts (keep_until) WHERE keep_until IS NOT NULL",
        """CREATE TABLE entries (
            type TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (type, name)
        ) WITHOUT ROWID""",
    ),
]


def migrate(database: sqlite3.Connection, path: str) -> None:
    """Each step is one transaction, so a crash leaves one version or the next."""
    [version] = database.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise UnavailableError(
            f"the store {path} has format {version}, and this jobmesh reads up to"
            f" {len(MIGRATIONS)}. Install the newer jobmesh that wrote it."
        )
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        with database:
            database.execute("BEGIN IMMEDIATE")
            for statement in statements:
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {number}")
