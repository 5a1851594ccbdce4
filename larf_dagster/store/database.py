"""Short, exclusive connections to the ledger's DuckDB file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
from filelock import FileLock

from larf_dagster.errors import InputError, gist

FORMAT_VERSION = 1

_OPTIONS: dict[str, str | bool | int | float | list[str]] = {
    "storage_compatibility_version": "v1.0.0",  # so that an older DuckDB can still query it
    "autoinstall_known_extensions": False,
}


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
            connection.begin()
            self._require_format(connection)
            yield connection
            connection.commit()

    def _connect(self) -> duckdb.DuckDBPyConnection:
        try:
            connection = duckdb.connect(self.path, config=_OPTIONS)
        except duckdb.IOException as error:
            raise InputError(f"Cannot open the ledger: {gist(error)}.") from error
        connection.execute("SET enable_progress_bar = false")  # it would draw on stdout
        return connection

    def _require_format(self, connection: duckdb.DuckDBPyConnection) -> None:
        if not connection.execute("FROM duckdb_tables() LIMIT 1").fetchone():
            connection.execute(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"))
            connection.execute("INSERT INTO ledger_format VALUES (?)", [FORMAT_VERSION])
        ((version,),) = connection.execute("SELECT version FROM ledger_format").fetchall()
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this larf-dagster reads up to "
                f"{FORMAT_VERSION}: upgrade it."
            )
