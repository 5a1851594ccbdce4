"""Short, exclusive connections to the ledger's DuckDB file."""

import os
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
from filelock import FileLock

from larf_dagster.errors import InputError, gist
from larf_dagster.store.chain import seal_history

FORMAT_VERSION = 4
_FIRST_WITH_EVENTS = 3
_MEMORY_VARIABLE = "LARF_LEDGER_MEMORY"
_MIGRATIONS = Path(__file__).with_name("migrations")

_thread = threading.local()


def _engine() -> duckdb.DuckDBPyConnection:
    """Starting DuckDB takes ten times as long as attaching a file, so each thread keeps one."""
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


@dataclass(frozen=True)
class Database:
    path: Path

    @contextmanager
    def transaction(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Never keep this open while the model runs.

        DuckDB fails, rather than waits, when another process has the file; the lock makes it wait.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")), self._connect() as connection:
            self._require_format(connection)
            connection.begin()
            yield connection
            connection.commit()

    def require_readable(self) -> None:
        with self.transaction():
            pass

    @contextmanager
    def _connect(self) -> Iterator[duckdb.DuckDBPyConnection]:
        engine, quoted = _engine(), str(self.path).replace("'", "''")  # ATTACH takes no parameter
        try:
            engine.execute(f"ATTACH '{quoted}' AS ledger")
            with engine.cursor() as connection:
                connection.execute("USE ledger; SET enable_progress_bar = false")  # it uses stdout
                yield connection
        except duckdb.IOException as error:
            raise InputError(f"Cannot use the ledger: {gist(error)}.") from error
        except duckdb.OutOfMemoryException as error:
            raise InputError(
                f"The ledger needs more memory: set ${_MEMORY_VARIABLE} to 2GB, say."
            ) from error
        except duckdb.FatalException:
            del _thread.engine  # it is of no further use
            raise
        finally:
            with suppress(duckdb.FatalException):
                engine.execute("DETACH DATABASE IF EXISTS ledger")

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
