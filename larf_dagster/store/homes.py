"""Follow a workspace that was moved or copied, alone or with the project around it."""

import json
from dataclasses import replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from larf_dagster.data.sources.base import split_glob
from larf_dagster.data.sources.warehouse import WarehouseRows


def known_homes(db: DuckDBPyConnection) -> list[Path]:
    """List every folder that the workspace has been opened in, the latest first."""
    rows = db.execute("SELECT path FROM homes ORDER BY rowid DESC").fetchall()
    return [Path(path) for (path,) in rows]


def follow_move(db: DuckDBPyConnection, home: Path) -> None:
    """If the workspace has been moved or copied, update its datasets' paths to the new place.

    Otherwise a copy would go on reading the original's files, and would treat the files in its own
    inbox as new datasets that have no reviews.
    """
    last = next(iter(known_homes(db)), None)
    if last and last.resolve() == home.resolve():
        return
    db.execute("INSERT INTO homes VALUES (?)", [str(home).encode(errors="replace").decode()])
    if last is None:
        return
    for name, source, flags in db.execute("SELECT name, source, flags FROM datasets").fetchall():
        moved_flags = {
            flag: moved(value, last, home) if isinstance(value, str) else value
            for flag, value in json.loads(flags).items()
        }
        db.execute(
            "UPDATE datasets SET source = ?, flags = ? WHERE name = ?",
            [moved(source, last, home), json.dumps(moved_flags), name],
        )


def moved(location: str, old_home: Path, home: Path) -> str:
    """Say where a path leads, now that the workspace at `old_home` is at `home`.

    A path inside the workspace moves with it. A path in the folder around it moves only if it
    exists in the new place, since the workspace may have been moved alone.
    """
    if location.startswith(WarehouseRows.PREFIX):
        rows = WarehouseRows.at(location)
        return replace(rows, file=Path(moved(str(rows.file), old_home, home))).location
    path = Path(location)
    if path.is_relative_to(old_home):
        return str(home / path.relative_to(old_home))
    if path.is_relative_to(old_home.parent):
        beside = home.parent / path.relative_to(old_home.parent)
        if Path(split_glob(beside)[0]).exists():
            return str(beside)
    return location
