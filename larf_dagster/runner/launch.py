"""Run a job on the workspace's own Dagster instance, so that a terminal run shows in the UI."""

import logging
import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import dagster as dg

from larf_dagster.assets.versioning import AFTER_TAG, COMMAND_TAG
from larf_dagster.automation.code_location import assemble_definitions
from larf_dagster.automation.failures import INTERRUPTED_TAG, notify_of_failed_runs
from larf_dagster.automation.liveness import fail_dead_runs
from larf_dagster.basics.errors import was_interrupted
from larf_dagster.notifications.triggers import notify_of_error, notifying
from larf_dagster.resources.dataset import process_tag
from larf_dagster.runner.instance import open_instance
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.outcome import Outcome


def launch(
    job: str, partition_key: str, invocation: Invocation, after: str | None = None
) -> Outcome:
    """Run until the end, the first failed gate or an error, and return what was materialized."""
    workspace, run_id, error = invocation.workspace, str(uuid.uuid4()), None
    definitions = assemble_definitions(str(workspace.home), invocation.config)
    _hide_skipped_check_warnings()
    with open_instance(workspace, partition_key) as instance, _keeping_sigterm():
        with notifying(workspace):
            fail_dead_runs(workspace, instance)
            notify_of_failed_runs(workspace, instance)
        try:
            definitions.resolve_job_def(job).execute_in_process(
                instance=instance,
                partition_key=partition_key,
                run_id=run_id,
                tags=process_tag(run_id)
                | {COMMAND_TAG: "true"}
                | ({AFTER_TAG: after} if after else {}),
                run_config={
                    "resources": {
                        "larf_settings": {"config": dict(invocation.flags)},
                        # This is recorded, so that a re-execution uses the same workspace.
                        "larf_store": {"config": {"home": str(workspace.home)}},
                    },
                    "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
                },
            )
        except dg.DagsterResourceFunctionError as wrapper:
            error = wrapper.user_exception
        except (Exception, KeyboardInterrupt, dg.DagsterExecutionInterruptedError) as fault:
            error = fault
        if error and was_interrupted(error):
            if instance.has_run(run_id):
                instance.add_run_tags(run_id, {INTERRUPTED_TAG: "true"})
            raise KeyboardInterrupt from error
    outcome = Outcome(workspace.ledger.of_run(run_id))
    # Dagster raises a private error for a failed blocking check, so the ledger must identify it.
    stopped_at_gate = isinstance(error, dg.DagsterError) and not outcome.passed
    if error is None or stopped_at_gate:
        return outcome
    notify_of_error(error, workspace, key=partition_key, run_id=run_id)
    return replace(outcome, error=error)


def _hide_skipped_check_warnings() -> None:
    """Hide Dagster's warnings about skipped checks.

    The filter goes on the handlers, because the logger's name is private and each run resets its
    parent's level.
    """
    for handler in filter(None, [logging.lastResort, *logging.root.handlers]):
        handler.addFilter(_is_not_about_a_skipped_check)


def _is_not_about_a_skipped_check(record: logging.LogRecord) -> bool:
    return not (record.name.startswith("dagster") and "emitted no result" in str(record.msg))


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler afterwards.

    Dagster replaces it with SIGINT's handler, and a background job ignores SIGINT.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)
