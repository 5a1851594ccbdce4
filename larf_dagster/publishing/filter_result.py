"""A filtered version, as a caller in Python or a team's own asset is given it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from larf_dagster.calibration.results import Model, SensitiveLayer
from larf_dagster.filtering.results import Changes, Filtered
from larf_dagster.filtering.trainable import usable_version
from larf_dagster.publishing.out_folder import REPORT
from larf_dagster.store.datasets import Dataset as KnownDataset
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd
    from datasets import Dataset


@dataclass(frozen=True, kw_only=True)
class FilterResult:
    """A version of a dataset that has passed its checks. rows = kept + removed + invalid."""

    name: str
    """The dataset's name, which `larf audit`, `larf review` and `larf finetune` take."""
    version: str
    run_id: str
    rows: int
    kept: int
    removed: int
    invalid: int
    screened: int
    """The number of removed rows that the harm screen caught."""
    threshold: float | None
    layer: int
    warnings: dict[str, str]
    """Messages of the checks that warned, by check name."""
    overridden: dict[str, str]
    """Messages of the blocking checks that failed and were overridden, by check name."""
    kept_file: Path
    removed_file: Path
    scores_file: Path
    report_file: Path
    model: str
    """The Hub name or the folder of the model that scored the rows."""
    home: Path
    """The workspace, which `load_kept`, `protect` and `gate_model` take."""
    kept_dataset: "Dataset | None" = None
    """The kept rows, if a `datasets.Dataset` was given."""
    kept_frame: "pd.DataFrame | None" = None
    """The kept rows with their index, if a pandas frame was given."""

    def decisions(self) -> "pd.DataFrame":
        """Return each row's score, its status and the reason for that status."""
        return pq.read_table(self.scores_file).to_pandas()


def result_of(name: str, made: Lineage, files: Mapping[str, Path], home: Path) -> FilterResult:
    filtered = made.result(Filtered)
    failures = [v for record in made.values() for v in record.verdicts if not v.passed]
    return FilterResult(
        name=name,
        version=filtered.version,
        run_id=made.record(Filtered).run_id,
        **filtered.model_dump(
            include={"rows", "kept", "removed", "invalid", "screened", "threshold"}
        ),
        layer=made.result(SensitiveLayer).layer,
        warnings={v.check: v.message for v in failures if not v.blocking},
        overridden={v.check: v.message for v in failures if v.override},
        kept_file=files["kept"],
        removed_file=files["removed"],
        scores_file=files["scores"],
        report_file=files["report"],
        model=made.result(Model).files.name,
        home=home,
    )


def current_result(dataset: KnownDataset, workspace: Workspace) -> FilterResult:
    """Return the version of the dataset's latest run. Raise `GateError` unless it passes now."""
    current = usable_version(dataset.name, None, workspace)
    made, changes = current.lineage, workspace.ledger.latest(dataset.key).get(Changes.asset)
    if changes and changes.input_version(Filtered) == current.version:  # it may warn of drift
        made = Lineage(made | {Changes.asset: changes})
    files = lasting_paths(workspace_files(current.filtered, dataset.key, workspace))
    return result_of(dataset.name, made, files, workspace.home)


def workspace_files(filtered: Filtered, key: str, workspace: Workspace) -> dict[str, Path]:
    """Return, by stem, the workspace's own files of the version that is in the outbox."""
    files = {stem: workspace.artifacts.path(file) for stem, file in filtered.files.items()}
    return files | {"report": workspace.outbox_link(key) / REPORT}


def lasting_paths(files: Mapping[str, Path]) -> dict[str, Path]:
    """Resolve the outbox's link, because the next run moves it."""
    return {stem: path.resolve() for stem, path in files.items()}
