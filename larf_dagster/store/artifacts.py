"""Bulky results, as immutable files that are named by their content."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from larf_dagster.hashing import hash_file
from larf_dagster.store.files import draft_in, publish


class Artifact(BaseModel, frozen=True):
    sha256: str
    suffix: str


@dataclass(frozen=True)
class Artifacts:
    folder: Path

    def path(self, artifact: Artifact) -> Path:
        return self.folder / f"{artifact.sha256}{artifact.suffix}"

    def is_intact(self, artifact: Artifact) -> bool:
        path = self.path(artifact)
        return path.is_file() and hash_file(path) == artifact.sha256

    def save(self, suffix: str, write: Callable[[Path], object]) -> Artifact:
        """Store what `write` puts at the path that it is given."""
        with draft_in(self.folder) as draft:
            write(draft)
            artifact = Artifact(sha256=hash_file(draft), suffix=suffix)
            publish(draft, self.path(artifact))
        return artifact
