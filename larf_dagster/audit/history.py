"""Look up one dataset's versions, adapters and lineage in the ledger.

Here, as in the audit's JSON, "adapter" covers every tuned model, candidates included.
"""

from datetime import datetime
from functools import cached_property

import pyarrow.parquet as pq

from larf_dagster.basics.errors import GateError
from larf_dagster.filtering.results import Filtered
from larf_dagster.filtering.versions import SHORTEST_HASH, Version, number_versions, pick_version
from larf_dagster.gating.candidate import TUNED, Candidate, Repaired, tuned_in
from larf_dagster.gating.release_log import Published, ReleaseLog
from larf_dagster.gating.results import EVALUATIONS, RELEASES
from larf_dagster.publishing.release import linked_release
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import Recorded
from larf_dagster.store.results import Result
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.results import Adapter


class History:
    """All that the ledger holds on one dataset."""

    def __init__(self, dataset: Dataset, workspace: Workspace) -> None:
        self.dataset = dataset
        self.workspace = workspace
        self.records = workspace.ledger.history(dataset.key)
        self.versions = number_versions(self._of(Filtered))

    def find(self, wanted: str | None) -> Version:
        """Find a version by its number or its hash, or by the hash of an adapter trained on it."""
        if wanted and (adapter := self.find_adapter(wanted)):
            wanted = adapter.input_version(Filtered)
        return pick_version(self.dataset.name, self.versions, wanted)

    def find_adapter(self, wanted: str) -> Recorded | None:
        """Find an adapter by the start of its version, or of the hash of its weights or folder."""
        if len(wanted) < SHORTEST_HASH:
            return None
        for made in reversed(self._of(*TUNED, *RELEASES)):
            if any(name.startswith(wanted) for name in _hashes_of(made)):
                return self.lineage(made).record(*TUNED)
        return None

    def adapters(self, data_version: str | None = None) -> list[Recorded]:
        """List each adapter's first record. With `data_version`, list only that version's."""
        first: dict[tuple[str, str], Recorded] = {}
        for made in self._of(*TUNED):
            if data_version in (None, made.input_version(Filtered)):
                first.setdefault((made.version, made.input_version(Filtered)), made)
        return list(first.values())

    def evaluation_of(self, adapter: Recorded) -> Recorded | None:
        """Give the adapter's latest evaluation."""
        inputs = {adapter.asset: adapter.version, Filtered.asset: adapter.input_version(Filtered)}
        evaluations = reversed(self._of(*EVALUATIONS))
        return next((e for e in evaluations if inputs.items() <= e.inputs.items()), None)

    def first_pass(self, version: Version) -> Recorded:
        return self.passes(version)[0]

    def passes(self, version: Version) -> list[Recorded]:
        """List the record of each run in which this version passed."""
        return [m for m in self._of(Filtered) if m.passed and m.version == version.filtered.version]

    def versions_before(self, time: datetime) -> list[Version]:
        """List the versions as they stood before this time. The last was the latest then."""
        return number_versions(made for made in self._of(Filtered) if made.at < time)

    def lineage(self, top: Recorded) -> Lineage:
        """Collect a record and all that it was made from, in order, with inputs first."""
        return Lineage.behind(top, self.records)

    @cached_property
    def release_log(self) -> ReleaseLog:
        return ReleaseLog(self.workspace.ledger)

    @cached_property
    def linked(self) -> Published | None:
        """The release that `released/NAME` points to. After a kill, the ledger may name another."""
        return linked_release(self.release_log, self.dataset.key, self.workspace)

    @property
    def live(self) -> str | None:
        """The version of the live adapter, or None if there is none."""
        return self.linked.adapter if self.linked else None

    def uses_of(self, adapter: Recorded, row_hashes: list[str]) -> dict[str, str]:
        """Say whether the adapter trained on each of these rows, held it out or left it out.

        Nothing lists what another trainer left out, so a candidate counts every kept row.
        """
        if adapter.is_a(Repaired):
            adapter = self.lineage(adapter).record(Adapter, Candidate)
        if adapter.is_a(Candidate):
            kept = self.workspace.ledger.kept_among(adapter.input_version(Filtered), row_hashes)
            return dict.fromkeys(kept, "trained")
        artifacts, file = self.workspace.artifacts, adapter.result_as(Adapter).rows_file
        if not artifacts.is_intact(file):
            message = f"The list of adapter {adapter.version[:12]}'s rows is damaged."
            raise GateError("files_intact", message)
        table = pq.read_table(artifacts.path(file), filters=[("row_hash", "in", row_hashes)])
        return {row["row_hash"]: row["use"] for row in table.to_pylist()}

    def _of(self, *kinds: type[Result]) -> list[Recorded]:
        return [made for made in self.records if made.is_a(*kinds)]


def _hashes_of(made: Recorded) -> list[str]:
    folder = [made.result["folder"]["sha256"]] if "folder" in made.result else []
    weights = [tuned_in(made).weights] if made.is_a(*TUNED) else []
    return [made.version, *folder, *weights]
