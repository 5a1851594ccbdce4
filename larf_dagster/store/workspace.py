"""The one folder that holds everything that larf-dagster stores."""

import os
from pathlib import Path

from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.database import Database
from larf_dagster.store.datasets import Datasets
from larf_dagster.store.ledger import Ledger


class Workspace:
    def __init__(self, home: str | Path | None = None) -> None:
        named = home or os.environ.get("LARF_HOME") or ".larf"
        self.home = Path(os.path.expanduser(named)).absolute()
        self.dagster_home = self.home / "dagster"
        self.released = self.home / "released"
        self.artifacts = Artifacts(self.home / "artifacts")
        self.database = Database(self.home / "ledger.duckdb")
        self.ledger = Ledger(self.database)
        self.datasets = Datasets(self.database)

    def release_link(self, partition_key: str) -> Path:
        return self.released / partition_key
