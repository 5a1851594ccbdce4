"""Find the datasets and request runs of them, for both the sensor and the schedule."""

from dataclasses import dataclass

import dagster as dg

from larf_dagster.assets import CANDIDATE_ASSETS, FILTERING_ASSETS, REFRESH_ASSETS, REPAIR_ASSETS
from larf_dagster.assets.placement import Placement
from larf_dagster.assets.steps import Step
from larf_dagster.assets.versioning import DATASETS, STEPS
from larf_dagster.automation.liveness import fail_dead_runs
from larf_dagster.filtering.catalog import Catalog, discover_datasets, offer_example
from larf_dagster.settings.config import Config
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace

REASON_TAG = "larf/reason"


@dataclass(frozen=True)
class Refresh:
    """The run that would bring a dataset up to date."""

    dataset: Dataset
    finetune: bool
    placement: Placement

    @property
    def steps(self) -> list[Step]:
        assets = REFRESH_ASSETS if self.finetune else FILTERING_ASSETS
        return [STEPS[asset.key] for asset in assets]

    @property
    def repair_steps(self) -> list[Step]:
        """These do nothing unless the gate fails and the setting `repair` is on."""
        return [STEPS[asset.key] for asset in REPAIR_ASSETS if self.finetune]

    def request(self, run_key: str, reason: str) -> dg.RunRequest:
        return dg.RunRequest(
            run_key=f"{self.dataset.key}:{run_key}",
            partition_key=self.dataset.key,
            asset_selection=[self.placement.key(s.name) for s in (*self.steps, *self.repair_steps)],
            tags={REASON_TAG: reason},
        )


def gate_endpoint(dataset: Dataset, placement: Placement) -> dg.RunRequest:
    """Request a run that gates the endpoint which larf.toml names for this dataset."""
    return dg.RunRequest(
        run_key=f"{dataset.key}:endpoint",
        partition_key=dataset.key,
        asset_selection=[placement.key(STEPS[asset.key].name) for asset in CANDIDATE_ASSETS],
        tags={REASON_TAG: "is the live endpoint still safe?"},
    )


def sync_datasets(
    config: Config, workspace: Workspace, instance: dg.DagsterInstance, placement: Placement
) -> Catalog:
    """Find the datasets, add a partition for each, and mark killed runs as failed."""
    fail_dead_runs(workspace, instance, placement)
    catalog = discover_datasets(config, workspace)
    offer_example(workspace)
    keys = [dataset.key for dataset in workspace.datasets.all().values()]
    instance.add_dynamic_partitions(str(DATASETS.name), keys)
    return catalog
