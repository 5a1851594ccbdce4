"""The dataset that a run is for, which is that run's alone until it ends."""

from collections.abc import Iterator

import dagster as dg

from larf_dagster.store.datasets import SCAN_PARTITION, Dataset

PARTITION_TAG = "dagster/partition"


@dg.resource(required_resource_keys={"larf_store"}, description="Holds the run's dataset.")
def dataset_resource(context: dg.InitResourceContext) -> Iterator[Dataset | None]:
    """Two runs at once could leave the older version in the outbox. None for `larf scan`."""
    workspace = context.resources.larf_store.workspace()
    key = context.run.tags.get(PARTITION_TAG, SCAN_PARTITION) if context.run else SCAN_PARTITION
    with workspace.dataset_lock(key).held("another run of this dataset"):
        yield None if key == SCAN_PARTITION else workspace.datasets.get(key)
