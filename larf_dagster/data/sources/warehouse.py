"""A table or a query in a DuckDB file: duckdb://PATH?table=NAME or duckdb://PATH?query=SELECT …"""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from larf_dagster.basics.errors import InputError, gist, is_disk_full, reading, was_interrupted
from larf_dagster.basics.hashing import hash_value
from larf_dagster.data.formats import require_file

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

SECONDS_TO_WAIT_FOR_A_WRITER = 5.0
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,  # otherwise a table's name could mean a Python variable
    "threads": 1,  # with more, a join or a GROUP BY gives its rows in another order each time
}


@dataclass(frozen=True)
class WarehouseRows:
    PREFIX: ClassVar = "duckdb://"
    file: Path
    kind: str
    """Either `table` or `query`."""
    text: str
    """The table's name or the query, as it was typed. Nothing in it is percent-decoded."""

    @classmethod
    def at(cls, location: str) -> "WarehouseRows":
        found = re.fullmatch(rf"{cls.PREFIX}(.+?)\?(table|query)=(.*\S.*)", location, re.DOTALL)
        if not found:
            raise InputError(
                f"{location} needs a file and its rows: write {cls.PREFIX}FILE?table=NAME, or "
                f"{cls.PREFIX}FILE?query=SELECT …"
            )
        return cls(Path(found[1]), found[2], found[3].strip())

    @property
    def location(self) -> str:
        return f"{self.PREFIX}{self.file}?{self.kind}={self.text}"

    @property
    def name(self) -> str:
        return self.text if self.kind == "table" else self.file.stem

    def signature(self) -> str:
        """Hash the rows in any order, so that a table which is only rebuilt counts as unchanged."""
        with self._rows() as rows:
            digests = rows.project("md5_number(to_json(row(*COLUMNS(*)))::VARCHAR) AS digest")
            totals = digests.aggregate(
                f"count(*), sum((digest >> 64)::UBIGINT), sum((digest % {2**64})::UBIGINT)"
            ).fetchall()
            return hash_value([rows.columns, list(map(str, rows.types)), totals])

    def fetch(self, scratch: Path) -> dict[str, Path]:
        with self._rows() as rows:
            rows.write_parquet(str(target := scratch / "rows.parquet"))
        return {self._description: target}

    @property
    def _description(self) -> str:
        what = f"the table {self.text!r} in" if self.kind == "table" else "the query on"
        return f"{what} {self.file}"

    @contextmanager
    def _rows(self) -> Iterator["DuckDBPyRelation"]:
        """Keep the file open only during the block: even a reader locks every writer out."""
        import duckdb

        try:
            with closing(self._connect()) as db:
                db.execute("SET enable_progress_bar = false")  # it uses stdout
                yield db.sql(self._table(db) if self.kind == "table" else self._query(db))
        except duckdb.Error as error:
            if is_disk_full(error) or was_interrupted(error):
                raise
            # Other errors, such as a failed cast, can quote a row, and this one may be logged.
            about_sql = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
            is_safe = isinstance(error, (*about_sql, duckdb.IOException))
            cause = gist(error) if is_safe else f"{type(error).__name__}; run it in DuckDB for more"
            raise InputError(f"Cannot read {self._description}: {cause}.") from None

    def _connect(self) -> "DuckDBPyConnection":
        import duckdb

        with reading(self.file):
            self.file.stat()
            require_file(self.file)
        deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_A_WRITER
        while True:
            try:
                return duckdb.connect(self.file, read_only=True, config=_CONFIG)
            except duckdb.ConnectionException as error:
                raise InputError(
                    f"This process has {self.file} open already: close that connection first."
                ) from error
            except duckdb.IOException as error:
                if "Conflicting lock" not in str(error):
                    raise
                if time.monotonic() >= deadline:
                    raise InputError(
                        f"{self.file} is locked by another program that has it open for writing: "
                        "run again once that has closed it."
                    ) from error
            time.sleep(0.2)

    def _table(self, db: "DuckDBPyConnection") -> str:
        """Look the name up in the catalog. In SQL, even a quoted name can mean a file to read."""
        found = db.execute(
            "SELECT table_catalog, table_schema, table_name FROM information_schema.tables "
            "WHERE lower(?) IN (lower(table_name), lower(table_schema || '.' || table_name)) "
            "ORDER BY table_schema <> 'main', table_schema",
            [self.text],
        ).fetchall()
        if not found:
            raise InputError(f"{self.file} has no table or view called {self.text!r}.")
        if len(found) > 1 and found[0][1] != "main":
            names = " or ".join(f"{schema}.{table}" for _, schema, table in found)
            raise InputError(f"{self.file} has several tables called {self.text!r}: give {names}.")
        return "FROM " + ".".join('"' + part.replace('"', '""') + '"' for part in found[0])

    def _query(self, db: "DuckDBPyConnection") -> str:
        import duckdb

        statements = db.extract_statements(self.text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise InputError(f"The query on {self.file} must be one SELECT statement.")
        # DuckDB wraps the query in another, where a semicolon before a comment is an error.
        sql = self.text.encode()
        ends = (start for start, _ in duckdb.tokenize(self.text) if sql.startswith(b";", start))
        return sql[: next(ends, None)].decode()
