"""A file, a folder of shards or a glob, on this machine."""

import glob
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from larf_dagster.data.formats import detect_format, reading
from larf_dagster.errors import InputError
from larf_dagster.hashing import hash_value
from larf_dagster.sources.base import is_ignored, split_glob


@dataclass(frozen=True)
class LocalFiles:
    path: Path
    hash_of: Callable[[Path], str]

    @property
    def root(self) -> Path:
        """A name that exists is taken as it is, whatever brackets it holds."""
        existing = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        return existing / split_glob(self.path.relative_to(existing))[0]

    @property
    def name(self) -> str:
        root = Path(os.path.abspath(self.root))  # noqa: PTH100  # unlike resolve, keeps a link's name
        return root.name if root.is_dir() else root.stem

    def files(self) -> list[Path]:
        root = self.root
        if root == self.path and not root.is_dir():
            return [root]
        pattern = "**" if root == self.path else str(self.path.relative_to(root))
        names = map(Path, glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        found = [root / n for n in sorted(names) if not is_ignored(n) and not (root / n).is_dir()]
        if not found:
            raise InputError(f"There are no data files in {self.path}.")
        return found

    def would_read(self, folder: Path) -> bool:
        """Whether results that were written to this folder would become part of the source."""
        root = self.root.resolve()
        if not (root.is_dir() and folder.is_relative_to(root)):
            return False
        pattern, inside = self.path.relative_to(self.root), folder.relative_to(root)
        if is_ignored(inside):
            return False
        reaches = "**" in pattern.parts or len(pattern.parts) == len(inside.parts) + 1
        return not pattern.parts or reaches

    def stamp(self) -> str:
        """Changes with every write, and costs no reading."""
        with reading(self.path):
            stats = {str(file): file.stat() for file in self.files()}
        return hash_value({f: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for f, s in stats.items()})

    def last_written(self) -> float:
        with reading(self.path):
            return max(file.stat().st_ctime for file in self.files())

    def signature(self) -> str:
        hashes = {}
        for file in self.files():
            if not file.is_file():
                detect_format(file)  # to name the cause; reading a pipe would never end
            with reading(file):
                hashes[str(file)] = self.hash_of(file)
        return hash_value(hashes)

    def fetch(self, scratch: Path) -> dict[str, Path]:
        return {str(file): file for file in self.files()}
