"""The resource that locks a run's dataset until the run ends."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import dagster as dg

from larf_dagster.audit.sharing import take_in
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import copying_notes_to
from larf_dagster.resources.store import StoreResource
from larf_dagster.settings.config import Config
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.environment import this_process

PARTITIONS_NAME = "larf_datasets"
PARTITION_TAG = "dagster/partition"
ONE_PROCESS_TAG, PROCESS_TAG = "larf/one_process", "larf/process"
PREFIX_TAG = "larf/prefix"


def process_tag(run_id: str) -> dict[str, str]:
    """Name this process and the run. The id is needed because a re-execution copies the tags."""
    return {PROCESS_TAG: f"{run_id} {this_process()}"}


@dataclass(frozen=True)
class RunDataset:
    key: str
    """The dataset's partition key, which is `SCAN_PARTITION` if the run has none."""
    config: Config
    """larf.toml as the run found it, so that a later edit changes nothing in the run."""


class DatasetResource(dg.ConfigurableResource[RunDataset | InputError]):
    """Locks the run's dataset, so that an older version cannot replace a newer in the outbox."""

    store: dg.ResourceDependency[StoreResource]
    config: dg.ResourceDependency[Config | None]
    is_own_run: dg.ResourceDependency[Callable[[dg.DagsterRun], bool]]

    @contextmanager
    def yield_for_execution(
        self, context: dg.InitResourceContext
    ) -> Iterator[RunDataset | InputError]:
        """Yield a mistake in larf.toml or the reviews file, for the steps to raise."""
        workspace, run = self.store.workspace(), context.run
        key = run.tags.get(PARTITION_TAG, SCAN_PARTITION) if run else SCAN_PARTITION
        # Under another executor this is only a step's process, which ends before the run does.
        if run and context.instance and run.tags.get(ONE_PROCESS_TAG):
            context.instance.add_run_tags(run.run_id, process_tag(run.run_id))
        if (config := self.config) is None:  # a command has done this already
            try:
                config = Config.read()
                with _noting_in_log(context):
                    take_in(config, workspace)  # before the lock, which an erasure needs
            except InputError as mistake:
                yield mistake
                return
        lock = workspace.dataset_lock(key).held("another run of this dataset")
        # In a run that may have a team's assets too, each of our steps takes the lock itself.
        with nullcontext() if run and not self.is_own_run(run) else lock:
            yield RunDataset(key, config)


def _noting_in_log(context: dg.InitResourceContext) -> AbstractContextManager[None]:
    return copying_notes_to(context.log.info, is_printed=False) if context.log else nullcontext()
