"""Short, exclusive connections to the ledger's DuckDB file."""

import os
import re
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
from filelock import FileLock

from larf_dagster.basics.errors import InputError, gist, is_disk_full
from larf_dagster.basics.files import copy, draft_in, publish, remove
from larf_dagster.store.chain import seal_history

FORMAT_VERSION = 7
_FIRST_WITH_EVENTS = 3
_HEADER_BYTES = 3 * 4096
_MEMORY_VARIABLE = "LARF_LEDGER_MEMORY"
_MIGRATIONS = Path(__file__).with_name("migrations")

_thread = threading.local()


def _engine() -> duckdb.DuckDBPyConnection:
    """Return this thread's DuckDB. Starting one takes ten times as long as attaching a file."""
    if not hasattr(_thread, "engine"):
        spill = Path(tempfile.gettempdir(), f"larf-{uuid.uuid4().hex}")
        _thread.engine = duckdb.connect(
            config={
                "storage_compatibility_version": "v1.0.0",  # so that an older DuckDB can read it
                "autoinstall_known_extensions": False,
                # Larger sorts and joins go through the disk. Each thread needs a share of it.
                "memory_limit": os.environ.get(_MEMORY_VARIABLE, "192MB"),
                "threads": 1,
                "temp_directory": str(spill),
            }
        )
    engine: duckdb.DuckDBPyConnection = _thread.engine
    return engine


@contextmanager
def _attached(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Keep a DuckDB file open during the block, and explain the errors that a user can fix."""
    engine, quoted = _engine(), str(path).replace("'", "''")  # ATTACH takes no parameter
    try:
        engine.execute(f"ATTACH '{quoted}' AS ledger")
        with engine.cursor() as connection:
            connection.execute("USE ledger; SET enable_progress_bar = false")  # it uses stdout
            yield connection
    except duckdb.IOException as error:
        raise InputError(_explain(error, path)) from error
    except duckdb.OutOfMemoryException as error:
        raise InputError(
            f"The ledger needs more memory: set ${_MEMORY_VARIABLE} to 2GB, say."
        ) from error
    except duckdb.FatalException:
        del _thread.engine  # DuckDB refuses all work after a fatal error
        raise
    finally:
        _detach(engine)


def _detach(engine: duckdb.DuckDBPyConnection) -> None:
    """Close the file. If there is no room to merge its log, the commits stay safe in the log."""
    try:
        with suppress(duckdb.FatalException):
            engine.execute("DETACH DATABASE IF EXISTS ledger")
    except duckdb.IOException as error:
        if not is_disk_full(error):
            raise


def _explain(error: duckdb.IOException, path: Path) -> str:
    """Turn DuckDB's error into our message. Its own advice to open read-only does not help."""
    if "Conflicting lock" not in str(error):
        return f"Cannot use the ledger: {gist(error)}."
    holder = re.search(r"is held in (.*?\(PID \d+\))", str(error))
    return (
        f"{holder[1] if holder else 'Another program'} has the ledger {path} open, which blocks "
        "larf even if it only reads. Close it, and run this again. To query the ledger at any "
        "time, open a copy that `larf audit copy FILE` has made."
    )


@dataclass(frozen=True)
class Database:
    path: Path

    @contextmanager
    def transaction(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a connection, and commit. Never keep this open while the model runs.

        DuckDB fails, rather than waits, when another process has the file; the lock makes it wait.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            if not self._exists():
                self._create()
            with _attached(self.path) as connection:
                self._require_format(connection)
                connection.begin()
                yield connection
                connection.commit()

    def require_readable(self) -> None:
        with self.transaction():
            pass

    def copy_to(self, target: Path) -> None:
        """Write a complete copy of the ledger, which other programs may keep open."""
        if os.path.lexists(target):
            raise InputError(f"{target} already exists: delete it, or name another file.")
        self.require_readable()
        with FileLock(self.path.with_suffix(".lock")), draft_in(target.parent) as draft:
            with _attached(self.path) as connection:
                connection.execute("CHECKPOINT")  # the last writes may be only in the log
            copy(self.path, draft)
            publish(draft, target)

    def _exists(self) -> bool:
        """Tell whether there is a ledger. A new workspace's half-written file does not count."""
        if not self.path.exists():
            return False
        return (
            self.path.stat().st_size >= _HEADER_BYTES or self.path.with_name("artifacts").exists()
        )

    def _create(self) -> None:
        """Create the file under another name: DuckDB cannot open one that it left half written."""
        with draft_in(self.path.parent) as draft:
            with _attached(draft):
                pass
            remove(Path(f"{self.path}.wal"))  # the log of a ledger that has been deleted
            publish(draft, self.path)

    def _require_format(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Bring an empty or older ledger up to date, in a transaction of its own."""
        try:
            ((version,),) = connection.execute("SELECT version FROM ledger_format").fetchall()
        except duckdb.CatalogException:
            version = 0
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this larf-dagster reads up to "
                f"{FORMAT_VERSION}: upgrade it."
            )
        if version < FORMAT_VERSION:
            connection.begin()
            for number in range(version + 1, FORMAT_VERSION + 1):
                connection.execute((_MIGRATIONS / f"{number}.sql").read_text(encoding="utf-8"))
            if version < _FIRST_WITH_EVENTS:
                seal_history(connection)
            connection.execute("DELETE FROM ledger_format")
            connection.execute("INSERT INTO ledger_format VALUES (?)", [FORMAT_VERSION])
            connection.commit()
