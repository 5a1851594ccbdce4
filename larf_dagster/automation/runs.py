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
SECONDS_UNTIL_DEAD = 180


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
    """Find the datasets, give each its partition, and clear away runs that have died."""
    _bury_dead_runs(workspace, instance)
    catalog = take_stock(config, workspace)
    offer_example(workspace)
    keys = [dataset.key for dataset in workspace.datasets.all().values()]
    instance.add_dynamic_partitions(str(DATASETS.name), keys)
    return catalog


def is_busy(key: str, workspace: Workspace, instance: dg.DagsterInstance) -> bool:
    unfinished = dg.RunsFilter(statuses=[_Status.QUEUED, *_UNDER_WAY], tags={PARTITION_TAG: key})
    return workspace.dataset_lock(key).is_taken() or any(
        map(_is_ours, instance.get_runs(unfinished))
    )


def _bury_dead_runs(workspace: Workspace, instance: dg.DagsterInstance) -> None:
    """A run that was killed says nothing, and would keep its place in the queue for ever."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY)):
        run = record.dagster_run
        if _is_ours(run) and not workspace.dataset_lock(run.tags[PARTITION_TAG]).is_taken():
            events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
            last_sign = events[0].timestamp if events else record.update_timestamp.timestamp()
            if time.time() - last_sign > SECONDS_UNTIL_DEAD:
                instance.report_run_failed(run, "Its process has gone.")


def _is_ours(run: dg.DagsterRun) -> bool:
    """In a deployment that we share, no other run is ours to judge."""
    assets = run.asset_selection
    ours = assets <= STEPS.keys() if assets else run.job_name in {job.name for job in JOBS}
    return ours and PARTITION_TAG in run.tags


def was_cancelled(key: str, instance: dg.DagsterInstance) -> bool:
    last = instance.get_runs(dg.RunsFilter(tags={PARTITION_TAG: key}), limit=1)
    return bool(last) and last[0].status is _Status.CANCELED
