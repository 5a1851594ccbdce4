"""Bulky results, as immutable files and folders that are named by their content."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from filelock import FileLock
from pydantic import BaseModel

from larf_dagster.basics.files import draft_in, publish, remove
from larf_dagster.basics.hashing import hash_path
from larf_dagster.store.tables import Table, write_table

_LARGE_BYTES = 1 << 24


class Artifact(BaseModel, frozen=True):
    sha256: str
    suffix: str


@dataclass(frozen=True)
class Artifacts:
    folder: Path

    def path(self, artifact: Artifact) -> Path:
        return self.folder / f"{artifact.sha256}{artifact.suffix}"

    def table(self, artifact: Artifact) -> Table:
        return Table(self.path(artifact))

    def save_table(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Artifact:
        return self.save(".parquet", lambda target: write_table(target, schema, batches))

    def is_intact(self, artifact: Artifact) -> bool:
        try:
            return _hash_of(self.path(artifact)) == artifact.sha256
        except FileNotFoundError:
            return False

    def save(self, suffix: str, write: Callable[[Path], object]) -> Artifact:
        """Store what `write` puts at the path that it is given."""
        with draft_in(self.folder) as draft:
            write(draft)
            artifact = Artifact(sha256=hash_path(draft), suffix=suffix)
            with FileLock(self.folder.with_suffix(".lock")):
                if not self.is_intact(artifact):
                    remove(self.path(artifact))
                    publish(draft, self.path(artifact))
        return artifact


def _hash_of(path: Path) -> str:
    """Read a large file once in a process, unless it is written to. Several steps verify each."""
    stat = path.stat()
    if path.is_dir() or stat.st_size < _LARGE_BYTES:
        return hash_path(path)
    return _hash_in_state(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache
def _hash_in_state(path: Path, _state: tuple[int, ...]) -> str:
    return hash_path(path)
