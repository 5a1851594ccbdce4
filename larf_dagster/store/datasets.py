"""Named datasets, each with its source and its Dagster partition."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from duckdb import DuckDBPyConnection

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.store.database import Database
from larf_dagster.store.flag_undo import FlagUndo
from larf_dagster.store.homes import follow_move

# The partition of the runs that have no dataset. No dataset's key starts with an underscore.
SCAN_PARTITION = "_scan"

NamedBy = Literal["command", "inbox", "config", "example"]


def partition_key(name: str) -> str:
    """Turn a dataset's name into a key that is safe in paths and URLs. Dagster does not check.

    A name that has to change gets `--` and its hash appended, so it cannot collide with another.
    """
    if not name.strip():
        raise InputError("A dataset's name cannot be empty.")
    _require_utf8(name)
    if re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name) and len(name) <= 64:
        return name
    return _hashed_key(name)


def _require_utf8(text: str) -> None:
    if re.search("[\ud800-\udfff]", text):  # how Python passes on undecodable bytes
        raise InputError(f"{text!r} is not valid UTF-8.")


def _hashed_key(name: str) -> str:
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:48] or "dataset"
    return f"{slug}--{hash_value(name)[:12]}"


@dataclass(frozen=True)
class Dataset:
    name: str
    key: str
    source: str
    origin: NamedBy
    flags: dict[str, Any]
    """The flags that earlier commands gave. They apply to every later run of the dataset."""


@dataclass(frozen=True)
class Datasets:
    database: Database

    @property
    def undo(self) -> FlagUndo:
        return FlagUndo(self.database.path.with_name("undo"))

    def register(
        self, name: str, source: str, origin: NamedBy = "command", *, may_move: bool = False
    ) -> Dataset:
        """Add or update a dataset. Raise if another source has its name, unless `may_move`."""
        key = partition_key(name)
        _require_utf8(source)
        with self._transaction() as db:
            found = db.execute("SELECT source, origin FROM datasets WHERE name = ?", [name])
            known = found.fetchone()
            if known is None:
                db.execute(
                    "INSERT INTO datasets VALUES (?, ?, ?, ?, '{}')", [name, key, source, origin]
                )
            elif may_move or known[1] == "example" or is_same_source(known[0], source):
                db.execute(
                    "UPDATE datasets SET source = ?, origin = ? WHERE name = ?",
                    [source, origin, name],
                )
            else:
                raise InputError(
                    f"The name {name!r} already belongs to {known[0]}: choose another with "
                    "--name, or give this one with --name to move it to the new file."
                )
        return self.get(key)

    def remember(self, key: str, flags: Mapping[str, Any]) -> None:
        with self._transaction() as db:
            db.execute(
                "UPDATE datasets SET flags = ? WHERE partition_key = ?", [json.dumps(flags), key]
            )
        self.undo.discard(key)

    def all(self) -> dict[str, Dataset]:
        """Return every dataset by name, the oldest first."""
        with self._transaction() as db:
            query = "SELECT name, partition_key, source, origin, flags FROM datasets ORDER BY rowid"
            rows = db.execute(query).fetchall()
        return {
            name: Dataset(name, key, source, origin, self.undo.flags(key, flags))
            for name, key, source, origin, flags in rows
        }

    def named(self, name: str) -> Dataset:
        if name not in (datasets := self.all()):
            known = ", ".join(map(repr, sorted(datasets))) or "none"
            raise InputError(f"No dataset is called {name!r}. This workspace has: {known}.")
        return datasets[name]

    def get(self, key: str) -> Dataset:
        return _with_key(key, self.all())

    def folder_name(self, key: str) -> str:
        """Name the dataset's folder: its own name if that is safe, or else a slug with a hash.

        macOS treats names that differ only in case as one, so only the oldest of those keeps its
        name.
        """
        datasets = self.all()
        name = _with_key(key, datasets).name
        oldest = next(other for other in datasets if other.casefold() == name.casefold())
        is_plain = re.fullmatch(r"\w[\w .+-]{0,59}", name) and "--" not in name
        return name if is_plain and name == oldest else _hashed_key(name)

    @contextmanager
    def _transaction(self) -> Iterator[DuckDBPyConnection]:
        with self.database.transaction() as db:
            follow_move(db, self.database.path.parent)
            yield db


def _with_key(key: str, datasets: Mapping[str, Dataset]) -> Dataset:
    for dataset in datasets.values():
        if dataset.key == key:
            return dataset
    raise InputError(
        f"Partition {key!r} has no dataset: add one with `larf run FILE`, or give it a source in "
        "larf.toml and materialize source_dataset."
    )


def is_same_source(one: str, other: str) -> bool:
    return one == other or Path(one).resolve() == Path(other).resolve()
