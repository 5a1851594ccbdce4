"""File locks between processes. A lock is released when its holder dies, so none goes stale."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from larf_dagster.basics.progress import note

_CLAIMS: set[tuple[Path, int, int]] = set()  # each held lock, with its process and its thread


@dataclass(frozen=True)
class Lock:
    path: Path

    @contextmanager
    def held(self, waiting_for: str) -> Iterator[None]:
        """Hold the lock. If another process has it, say what is awaited, and wait.

        Its holder may take it again, as a team's check does when it loads a dataset in our run.
        """
        if (claim := (self.path, os.getpid(), threading.get_ident())) in _CLAIMS:
            yield
            return
        if self.is_taken():
            note(f"Waiting for {waiting_for}.")
        with FileLock(self.path):
            _CLAIMS.add(claim)
            try:
                yield
            finally:
                _CLAIMS.remove(claim)

    def is_taken(self) -> bool:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path, timeout=0):
                return False
        except Timeout:
            return True
