"""Train an adapter on a filtered dataset."""

from dataclasses import replace

from larf_dagster.automation.jobs import finetune_dataset, record_audit
from larf_dagster.basics.errors import InputError
from larf_dagster.checks.inputs import require_intact, sound_lineage
from larf_dagster.checks.policy import require_within_policy
from larf_dagster.checks.strict import warn
from larf_dagster.filtering.results import Filtered, Samples
from larf_dagster.notifications.triggers import notify_of_error, notifying_failure
from larf_dagster.runner.datasets import filter_into, launch_on
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.launch import launch
from larf_dagster.runner.notices import note_overrides
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.preflight import check_settings, has_changed
from larf_dagster.runner.repair import repair_if_failed
from larf_dagster.settings.fields import FILTERING_OVERRIDES
from larf_dagster.store.datasets import Dataset
from larf_dagster.training.results import Adapter


def train_on_latest(name: str, invocation: Invocation) -> Outcome:
    """Train on the dataset as it was last filtered. The caller holds the command lock."""
    with notifying_failure(invocation.workspace, name=name):
        return _train_on_latest(name, invocation)


def _train_on_latest(name: str, invocation: Invocation) -> Outcome:
    workspace = invocation.workspace
    dataset = workspace.datasets.named(name)
    settings = check_settings(invocation, dataset.name, dataset.flags, tune=True)
    seen = workspace.ledger.latest(dataset.key)
    source_changed = has_changed(dataset, seen, workspace)

    if settings.overridden.intersection(FILTERING_OVERRIDES):
        if source_changed:
            raise InputError(
                f"{dataset.source} has changed since it was checked: `larf run` it first."
            )
        # The failed check stopped the filtering, so that must be finished first.
        return train_after(filter_into(None, dataset, invocation), dataset, invocation)

    # The training step checks this too, but only after the base model has been evaluated.
    lineage = sound_lineage([Filtered], seen)
    require_within_policy(lineage.values(), invocation.config.policy)
    require_intact([lineage.result(Filtered)], workspace.artifacts)
    if source_changed:
        message = "the source has changed. This trains on it as it was last filtered."
        warn("inputs_current", message, settings)
    note_overrides(Outcome(lineage))
    return _train(dataset, invocation)


def train_after(filtering: Outcome, dataset: Dataset, invocation: Invocation) -> Outcome:
    """Train on the result of a filtering run, if it passed, and return both runs' results."""
    if not filtering.passed:
        return filtering
    return filtering.then(_train(dataset, invocation, after=filtering.run_id))


def _train(dataset: Dataset, invocation: Invocation, after: str | None = None) -> Outcome:
    samples = invocation.workspace.ledger.latest(dataset.key, after or "").result(Samples)
    try:  # the training step checks this too, but only after the base model has been evaluated
        samples.require_demonstrations()
    except InputError as error:
        notify_of_error(error, invocation.workspace, name=dataset.name)
        return Outcome(error=error)
    outcome = launch_on(dataset, finetune_dataset.name, invocation, after)
    if outcome.made.has(Adapter) and not outcome.passed:  # the run stopped before audit_record
        outcome = repair_if_failed(outcome, invocation)
        launch(record_audit.name, dataset.key, replace(invocation, flags={}), outcome.run_id)
    return outcome
