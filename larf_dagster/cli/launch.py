"""Run a job on the workspace's own Dagster instance, so that a terminal run shows in the UI."""

import uuid

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError
from filelock import FileLock

from larf_dagster.assets.versioning import AFTER_TAG, DATASETS
from larf_dagster.definitions import defs
from larf_dagster.settings import Settings
from larf_dagster.store.records import Materialization
from larf_dagster.store.workspace import Workspace

_INSTANCE_CONFIG = """\
telemetry:
  enabled: false
# Capturing a step's output would take the terminal away from the progress bars.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def launch(
    job: str, partition_key: str, settings: Settings, workspace: Workspace, after: str | None = None
) -> dict[str, Materialization]:
    """Run until the end or the first failed gate, and return what was materialized."""
    given = settings.model_dump(mode="json", exclude_unset=True)
    run_id = str(uuid.uuid4())
    with open_instance(workspace, partition_key) as instance:
        try:
            defs.resolve_job_def(job).execute_in_process(
                instance=instance,
                partition_key=partition_key,
                run_id=run_id,
                tags={AFTER_TAG: after} if after else {},
                run_config={
                    "resources": {
                        "larf_settings": {"config": given},
                        "larf_store": {"config": {"home": str(workspace.home)}},
                    },
                    "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
                },
            )
        except DagsterAssetCheckFailedError:
            pass  # The verdicts are in the ledger.
        except dg.DagsterExecutionInterruptedError as error:
            raise KeyboardInterrupt from error
    return workspace.ledger.of_run(run_id)


def open_instance(workspace: Workspace, partition_key: str) -> dg.DagsterInstance:
    """Under a lock: two first runs would otherwise race to create Dagster's tables."""
    home = workspace.dagster_home
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "instance.lock"):
        if not (config := home / "dagster.yaml").exists():
            config.write_text(_INSTANCE_CONFIG, encoding="utf-8")
        instance = dg.DagsterInstance.from_config(str(home))
        instance.add_dynamic_partitions(str(DATASETS.name), [partition_key])
    return instance
