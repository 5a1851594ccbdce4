"""Decide whether a filtered version may be trained on. Every way to a trainer asks here."""

from collections.abc import Iterator
from dataclasses import dataclass

from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.calibration import checks as calibration
from larf_dagster.calibration.results import LayerSensitivity, Screen, SensitiveLayer
from larf_dagster.checks.inputs import require_intact, sound_lineage
from larf_dagster.checks.policy import require_within_policy
from larf_dagster.data.conversation import Conversation
from larf_dagster.filtering import checks as filtering
from larf_dagster.filtering.results import Filtered, Samples, Scores, Source
from larf_dagster.filtering.versions import number_versions, pick_version
from larf_dagster.settings.config import Config
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.reviews_file import ReviewsFile
from larf_dagster.store.shared_reviews import require_file_applied
from larf_dagster.store.workspace import Workspace

# The blocking checks of a filtered version, and of all that it is made from, by asset.
FILTERING_GATES = {
    LayerSensitivity.asset: calibration.LAYER_SENSITIVITY.blocking,
    SensitiveLayer.asset: calibration.SENSITIVE_LAYER.blocking,
    Screen.asset: calibration.HARM_SCREEN.blocking,
    Samples.asset: filtering.SAMPLES.blocking,
    Scores.asset: filtering.SAMPLE_SCORES.blocking,
    Filtered.asset: filtering.FILTERED_DATASET.blocking,
}


@dataclass(frozen=True)
class KeptRow:
    position: int
    """The row's number in the source, counted from 0."""
    hash: str
    conversation: Conversation


@dataclass(frozen=True)
class Trainable:
    """A version of a dataset that may be trained on."""

    dataset: Dataset
    lineage: Lineage
    """The version's record, and the records of all that it was made from."""
    workspace: Workspace

    @property
    def filtered(self) -> Filtered:
        return self.lineage.result(Filtered)

    @property
    def samples(self) -> Samples:
        return self.lineage.result(Samples)

    @property
    def version(self) -> str:
        return self.lineage.record(Filtered).version

    def rows(self) -> Iterator[KeptRow]:
        """Stream the kept rows. After the last, raise if the version was damaged or erased."""
        source, artifacts = self.lineage.result(Source), self.workspace.artifacts
        require_intact([source], artifacts)
        batches = artifacts.table(self.filtered.scores_file).batches("row", "row_hash", "status")
        decisions = (decision for batch in batches for decision in batch.to_pylist())
        rows = source.read(self.samples.reading, artifacts)
        for row, decision in zip(rows, decisions, strict=True):
            if decision["status"] != "kept":
                continue
            if row.problem or row.hash != decision["row_hash"]:
                raise GateError(
                    "inputs_current",
                    f"Row {decision['row']} of {self.dataset.name!r} no longer reads as it did "
                    "when it was scored: run the dataset again.",
                )
            yield KeptRow(decision["row"], row.hash, row.conversation)
        self.workspace.ledger.require_no_barred_rows(self.version)
        require_intact([source, self.filtered], artifacts)


def trainable_version(name: str, wanted: str | int | None, workspace: Workspace) -> Trainable:
    """Like `usable_version`, for supervised training, which cannot use preference data."""
    trainable = usable_version(name, wanted, workspace)
    try:
        trainable.samples.require_demonstrations()
    except InputError as error:
        raise GateError("demonstrations", str(error)) from error
    return trainable


def usable_version(name: str, wanted: str | int | None, workspace: Workspace) -> Trainable:
    """Find a version by its number or hash, or else take the dataset's latest run.

    Raises:
        GateError: The version, or something that it was made from, failed a check or is stale; its
            files are damaged; it keeps a row that has been erased or removed on review; or it was
            made with settings that are looser than the policy, and that nobody approved.
        InputError: There is no such dataset or version.
    """
    dataset = workspace.datasets.named(name)
    if wanted is None:
        seen = workspace.ledger.latest(dataset.key)
    else:
        records = workspace.ledger.history(dataset.key)
        filterings = [made for made in records if made.is_a(Filtered)]
        version = pick_version(name, number_versions(filterings), str(wanted)).filtered.version
        seen = Lineage.behind([m for m in filterings if m.version == version][-1], records)
    trainable = Trainable(dataset, sound_lineage([Filtered], seen, FILTERING_GATES), workspace)
    require_within_policy(trainable.lineage.values(), Config.read().policy)
    _require_no_withdrawn_rows(dataset.key, trainable.filtered, workspace)
    if path := Config.read().reviews_file:
        file = ReviewsFile.read(path)
        require_file_applied(file, dataset.key, trainable.version, workspace.ledger)
    require_intact([trainable.filtered, trainable.samples], workspace.artifacts)
    return trainable


def require_trainable(
    partition_key: str, filtered: Filtered, samples: Samples, workspace: Workspace
) -> None:
    """Refuse a version that holds erased rows, rows that a review removed, or preference data."""
    _require_no_withdrawn_rows(partition_key, filtered, workspace)
    samples.require_demonstrations()


def _require_no_withdrawn_rows(key: str, filtered: Filtered, workspace: Workspace) -> None:
    workspace.ledger.require_no_barred_rows(filtered.version)
    workspace.reviews.require_applied(key, filtered.version)
