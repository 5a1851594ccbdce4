"""Find out, without doing the work, whether a run would change anything.

Dagster's automation conditions cannot replace this. They see code versions and recorded events,
but not an edited setting, new weights or a deleted outbox, nor that a gate would only fail again.
"""

from collections.abc import Sequence

from larf_dagster.assets.steps import NothingToDoError, Run, Step
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.calibration.results import Model
from larf_dagster.checks.policy import breaches_in
from larf_dagster.checks.strict import failed_only_strictly
from larf_dagster.checks.validation import verdict_key
from larf_dagster.filtering.results import Filtered
from larf_dagster.model.hub import latest_revision
from larf_dagster.publishing.out_folder import OutFolder
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import Materialization


def is_finished(steps: Sequence[Step], seen: Lineage) -> bool:
    """Return whether every step, up to any failed gate, has run on its current inputs."""
    for step in steps:
        made = seen.get(step.name)
        if made is None or any(seen[name].version != was for name, was in made.inputs.items()):
            return False
        if not made.passed:
            break
    return True


def why_out_of_date(steps: Sequence[Step], run: Run) -> str | None:
    """Name the first step whose recipe differs from its recorded one, or return None.

    A recipe covers all that can change a result, and nothing else: the source, the model, the
    references, the settings and this package's code. The checks' limits are compared too.
    """
    for step in steps:
        made = run.seen.get(step.name)
        try:
            if made is None or not _is_current(step, made, run):
                return f"{step.name} is out of date"
        except InputError:
            return f"{step.name} cannot be checked"  # the run will log the cause
        if not made.passed:
            break  # the gate would only fail again
    return None


def why_unrepaired(steps: Sequence[Step], run: Run) -> str | None:
    """Like `why_out_of_date`, for the steps of a repair, which most runs have no need of."""
    if not steps:
        return None
    try:
        steps[0].body(run, *steps[0].inputs(run))
        return why_out_of_date(steps, run)
    except (NothingToDoError, GateError, InputError):
        return None


def _is_current(step: Step, made: Materialization, run: Run) -> bool:
    if breaches_in([made], run.run_settings.config.policy):
        return False
    if step.result_type is Model:
        return _is_same_model(made, run)
    inputs = step.inputs(run)
    if not step.input_versions(run).items() <= made.inputs.items():  # the rest are pinned
        return False
    if step.key(step.body(run, *inputs)) != made.recipe:
        return False
    result = step.result_type.model_validate(made.result)
    if made.passed and not result.is_complete:
        return False
    if isinstance(result, Filtered) and made.passed:
        outbox = OutFolder(run.workspace.outbox_link(run.partition_key), run.workspace.artifacts)
        if not outbox.holds(result, run.attachments(result)):
            return False
    limits = [verdict_key(check, result, run.settings) for check in step.suite.checks]
    if failed_only_strictly(made, step.suite):  # it may end with a verdict on drift
        if not (run.settings.strict and run.settings.max_drift == made.settings["max_drift"]):
            return False
        return limits == [verdict.key for verdict in made.verdicts[: len(limits)]]
    return limits == [verdict.key for verdict in made.verdicts]


def _is_same_model(made: Materialization, run: Run) -> bool:
    """Compare the model without its recipe, which would download weights and import torch."""
    settings, files = run.settings, made.result_as(Model).files
    chosen = settings.model_dump(include={"model", "revision", "device", "dtype"})
    if any(made.settings[name] != value for name, value in chosen.items()):
        return False
    if files.revision:
        return latest_revision(settings.model, settings.revision) in (files.revision, None)
    return run.models.find(settings.model) == files
