"""The one folder that holds everything that larf-dagster stores."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from larf_dagster.basics.hashing import hash_value
from larf_dagster.basics.people import actor
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.caches import FileHashCache
from larf_dagster.store.database import Database
from larf_dagster.store.datasets import SCAN_PARTITION, Datasets
from larf_dagster.store.gate_choices import GateChoices
from larf_dagster.store.homes import known_homes, moved
from larf_dagster.store.ledger import Ledger
from larf_dagster.store.locks import Lock
from larf_dagster.store.reviews import Reviews

# The files in the folder of a training that is under way.
TRAINING_ROWS, CHECKPOINT = "rows.arrow", "checkpoint.pt"


class Workspace:
    def __init__(self, home: str | Path | None = None, approver: str | None = None) -> None:
        """`approver` is recorded with the reviews, erasures and other acts that are done here."""
        self.approver = approver
        named = home or os.environ.get("LARF_HOME") or ".larf"
        self.home = Path(os.path.expanduser(named)).absolute()
        self.dagster_home = self.home / "dagster"
        self.inbox = self.home / "inbox"
        self.outbox = self.home / "outbox"
        self.outbox_copies = self.outbox / ".versions"
        self.released = self.home / "released"
        self.training = self.home / "training"
        self.loaded = self.home / "loaded"  # a folder for each version that `load_kept` has read
        self.base_answers = self.home / "base_answers"  # for exports that hold replay as rows
        self.gradients = self.home / "gradients"  # the references' gradient, for each model
        self.gates = self.home / "gates"
        self.repairs = self.home / "repairs"  # the verdicts of each search for a scale
        self.benchmark = self.home / "benchmark"
        self.notifications = self.home / "notifications.json"
        self.hardware = self.home / "hardware.txt"  # the device and the dtype that torch chose
        self.artifacts = Artifacts(self.home / "artifacts")
        self.database = Database(self.home / "ledger.duckdb")
        self.ledger = Ledger(self.database)
        self.datasets = Datasets(self.database)
        self.reviews = Reviews(self.database, approver)
        self.gate_choices = GateChoices(self.ledger)
        self.file_hashes = FileHashCache(self.database)
        # A run takes its dataset's lock before the model's, so two runs never wait for each other.
        self.model_lock = Lock(self.home / "locks" / "_model")
        self.ui_lock = Lock(self.home / "locks" / "_ui")

    @property
    def actor(self) -> dict[str, str]:
        """The fields of an event that say who did it."""
        return actor(self.approver)

    def dataset_lock(self, partition_key: str) -> Lock:
        return self._lock(partition_key)

    def command_lock(self, partition_key: str) -> Lock:
        """Return the lock that a command holds throughout. Its run then takes `dataset_lock`."""
        return self._lock({"command": partition_key})

    def writing_to(self, folder: Path) -> AbstractContextManager[None]:
        return self._lock([str(folder.resolve())]).held(f"another run that writes to {folder}")

    def _lock(self, name: object) -> Lock:
        return Lock(self.home / "locks" / hash_value(name)[:32])  # a key may not be a safe name

    @contextmanager
    def no_runs(self) -> Iterator[None]:
        """Wait for the runs that are under way, and keep others from starting."""
        names = {dataset.key: dataset.name for dataset in self.datasets.all().values()}
        with ExitStack() as stack:
            for key in sorted({SCAN_PARTITION, *names}):
                stack.enter_context(self.dataset_lock(key).held(f"a run of {names.get(key, key)}"))
            yield

    def places_of(self, recorded: Path) -> list[str]:
        """List what a recorded path may have become when the workspace was moved or copied."""
        with self.database.transaction() as db:
            return [moved(str(recorded), old, self.home) for old in known_homes(db)]

    def outbox_link(self, partition_key: str) -> Path:
        return self.outbox / self.datasets.folder_name(partition_key)

    def release_link(self, partition_key: str) -> Path:
        return self.released / self.datasets.folder_name(partition_key)
