"""What the sensor and the schedule both need: the datasets, their runs, and how to ask for one."""

import time
from dataclasses import dataclass

import dagster as dg

from larf_dagster.assets import ASSETS, FILTERING_ASSETS
from larf_dagster.assets.steps import Step
from larf_dagster.assets.versioning import DATASETS, STEPS
from larf_dagster.automation.jobs import JOBS
from larf_dagster.config import Config
from larf_dagster.pipeline.catalog import Catalog, offer_example, take_stock
from larf_dagster.resources.dataset import PARTITION_TAG
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace

REASON_TAG = "larf/reason"

_Status = dg.DagsterRunStatus
_UNDER_WAY = [_Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
# Longer than any run takes to start and take its dataset's lock.
SECONDS_UNTIL_DEAD = 300


@dataclass(frozen=True)
class Refresh:
    """The run that would bring a dataset up to date."""

    dataset: Dataset
    finetune: bool

    @property
    def steps(self) -> list[Step]:
        return [STEPS[asset.key] for asset in (ASSETS if self.finetune else FILTERING_ASSETS)]

    def request(self, run_key: str, reason: str) -> dg.RunRequest:
        return dg.RunRequest(
            run_key=f"{self.dataset.key}:{run_key}",
            partition_key=self.dataset.key,
            asset_selection=[dg.AssetKey(step.name) for step in self.steps],
            tags={REASON_TAG: reason},
        )


def survey(config: Config, workspace: Workspace, instance: dg.DagsterInstance) -> Catalog:
    """Find the datasets, and give each its partition."""
    catalog = take_stock(config, workspace)
    offer_example(workspace)
    keys = [dataset.key for dataset in workspace.datasets.all().values()]
    instance.add_dynamic_partitions(str(DATASETS.name), keys)
    return catalog


def is_busy(key: str, workspace: Workspace, instance: dg.DagsterInstance) -> bool:
    """A run that was killed says nothing, and would look busy for ever: it is marked as failed."""
    if workspace.dataset_lock(key).is_taken():
        return True
    unfinished = dg.RunsFilter(statuses=[_Status.QUEUED, *_UNDER_WAY], tags={PARTITION_TAG: key})
    for record in instance.get_run_records(unfinished):
        run, age = record.dagster_run, time.time() - record.update_timestamp.timestamp()
        if run.job_name not in {job.name for job in JOBS}:
            continue
        if run.status is _Status.QUEUED or age < SECONDS_UNTIL_DEAD:
            return True
        instance.report_run_failed(run, "Its process has gone.")
    return False


def was_cancelled(key: str, instance: dg.DagsterInstance) -> bool:
    last = instance.get_runs(dg.RunsFilter(tags={PARTITION_TAG: key}), limit=1)
    return bool(last) and last[0].status is _Status.CANCELED
