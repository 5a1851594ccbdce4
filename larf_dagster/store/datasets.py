"""Named datasets, each with its source and its Dagster partition."""

import re
from dataclasses import dataclass
from pathlib import Path

from larf_dagster.errors import InputError
from larf_dagster.hashing import hash_value
from larf_dagster.store.database import Database

# No dataset's key starts with an underscore.
SCAN_PARTITION = "_scan"


def partition_key(name: str) -> str:
    """A key that is safe in paths and URLs, which Dagster does not check.

    A name that had to change gets its hash after `--`, which no unchanged name contains.
    """
    if re.fullmatch(r"[a-z0-9]+([._-][a-z0-9]+)*", name) and len(name) <= 64:
        return name
    slug = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:48] or "dataset"
    return f"{slug}--{hash_value(name)[:12]}"


@dataclass(frozen=True)
class Datasets:
    database: Database

    def register(self, source: Path, name: str | None = None) -> str:
        """Return the partition key. Only a name that is given explicitly can change its source."""
        chosen = source.stem if name is None else name
        if not chosen.strip():
            raise InputError("A dataset's name cannot be empty.")
        key, path = partition_key(chosen), str(source.absolute())
        if re.search("[\ud800-\udfff]", chosen + path):  # how Python passes on undecodable bytes
            raise InputError(f"The name {chosen!r} or the path {path!r} is not valid UTF-8.")
        with self.database.transaction() as db:
            known = db.execute("SELECT source FROM datasets WHERE name = ?", [chosen]).fetchone()
            if known is None:
                db.execute("INSERT INTO datasets VALUES (?, ?, ?)", [chosen, key, path])
            elif name is None and Path(known[0]).resolve() != source.resolve():
                raise InputError(
                    f"The name {chosen!r} already belongs to {known[0]}: choose another with "
                    "--name, or give this one with --name to move it to the new file."
                )
            else:
                db.execute("UPDATE datasets SET source = ? WHERE name = ?", [path, chosen])
        return key

    def key(self, name: str) -> str:
        with self.database.transaction() as db:
            keys = dict(
                db.execute("SELECT name, partition_key FROM datasets ORDER BY 1").fetchall()
            )
        if name not in keys:
            known = ", ".join(map(repr, keys)) or "none"
            raise InputError(f"No dataset is called {name!r}. This workspace has: {known}.")
        return str(keys[name])

    def name(self, key: str) -> str:
        return self._entry(key)[0]

    def source(self, key: str) -> Path:
        return Path(self._entry(key)[1])

    def _entry(self, key: str) -> tuple[str, str]:
        with self.database.transaction() as db:
            found = db.execute("SELECT name, source FROM datasets WHERE partition_key = ?", [key])
            known = found.fetchone()
        if known is None:
            raise InputError(f"Partition {key!r} has no dataset: add one with `larf run FILE`.")
        return known
