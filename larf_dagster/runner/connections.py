"""Keep Dagster's SQLite files open while its instance is.

Dagster makes an engine and a connection for every query, and so compiles every query again. A run
has hundreds of queries. Dagster has no setting for this, so private methods are replaced, on one
instance only; its minor version is pinned.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import SqliteEventLogStorage  # noqa: TID251
from dagster._core.storage.runs import SqliteRunStorage  # noqa: TID251

_INDEX = "index"
_BUSY_SECONDS = 30


def keep_connections(instance: dg.DagsterInstance) -> None:
    """Reuse connections until the instance is disposed of. Leave other kinds of storage alone."""
    runs, events = instance.run_storage, instance.event_log_storage
    if type(runs) is SqliteRunStorage:
        engine = _engine(runs._conn_string)
        vars(runs).update(connect=engine.begin, dispose=_both(runs.dispose, engine.dispose))
    if type(events) is SqliteEventLogStorage:
        shards = _Shards(events)
        vars(events).update(_connect=shards.connect, dispose=_both(events.dispose, shards.close))


def is_in_sqlite(instance: dg.DagsterInstance, history: Path) -> bool:
    """Tell whether the runs and their events are where Dagster puts them by default."""
    runs, events = instance.run_storage, instance.event_log_storage
    return (
        type(runs) is SqliteRunStorage
        and type(events) is SqliteEventLogStorage
        and Path(runs._conn_string.removeprefix("sqlite:///")).parent.samefile(history)
        and Path(events.path_for_shard(_INDEX)).parent.samefile(history / "runs")
    )


class _Shards:
    """The event log's files: the index of all runs, and one for each run."""

    def __init__(self, storage: SqliteEventLogStorage) -> None:
        self._url_of, self._connect_once = storage.conn_string_for_shard, storage._connect
        self._engines: dict[str, sa.Engine] = {}
        self._lock = threading.Lock()

    @contextmanager
    def connect(self, shard: str) -> Iterator[sa.Connection]:
        with self._lock:
            if shard not in self._engines:
                self._open(shard)
            with self._engines[shard].begin() as connection:
                yield connection

    def _open(self, shard: str) -> None:
        """Open a file. Only one run's stays open, however many runs are read."""
        with self._connect_once(shard):  # this creates a new file's tables
            pass
        if shard == _INDEX:
            self._engines[shard] = _engine(self._url_of(shard))
            return
        for other in self._engines.keys() - {_INDEX}:
            self._engines.pop(other).dispose()
        # The UI follows a run by watching this file, so events must not wait in SQLite's own log.
        self._engines[shard] = _engine(self._url_of(shard), "wal_autocheckpoint = 1")

    def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()


def _engine(url: str, *pragmas: str) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        # A power cut may now lose the last events, but cannot damage the file.
        for pragma in ("synchronous = NORMAL", *pragmas):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _both(first: Callable[[], None], second: Callable[[], None]) -> Callable[[], None]:
    def call() -> None:
        first()
        second()

    return call
