"""Run a job on the workspace's own Dagster instance, so that a terminal run shows in the UI."""

import uuid

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError

from larf_dagster.assets.versioning import AFTER_TAG
from larf_dagster.cli.instance import open_instance
from larf_dagster.cli.outcome import Outcome
from larf_dagster.config import Values
from larf_dagster.definitions import defs
from larf_dagster.store.workspace import Workspace


def launch(
    job: str, partition_key: str, flags: Values, workspace: Workspace, after: str | None = None
) -> Outcome:
    """Run until the end, the first failed gate or an error, and return what was materialized."""
    run_id, error = str(uuid.uuid4()), None
    with open_instance(workspace, partition_key) as instance:
        try:
            defs.resolve_job_def(job).execute_in_process(
                instance=instance,
                partition_key=partition_key,
                run_id=run_id,
                tags={AFTER_TAG: after} if after else {},
                run_config={
                    "resources": {
                        "larf_settings": {"config": dict(flags)},
                        "larf_store": {"config": {"home": str(workspace.home)}},
                    },
                    "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
                },
            )
        except DagsterAssetCheckFailedError:
            pass  # The verdicts are in the ledger.
        except dg.DagsterExecutionInterruptedError as interruption:
            raise KeyboardInterrupt from interruption
        except dg.DagsterResourceFunctionError as wrapper:
            error = wrapper.user_exception
        except Exception as fault:
            error = fault
    return Outcome(workspace.ledger.of_run(run_id), error=error)
