"""Decide which exceptions a release relies on, and which earlier failures still stand."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TypeVar

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.people import user
from larf_dagster.checks.policy import distinct
from larf_dagster.gating.release_log import NO_FAILURE_STANDS, Failure, ReleaseLog, Subject
from larf_dagster.gating.results import Evaluation
from larf_dagster.gating.strictness import Strictness, gate_values, laxer_settings
from larf_dagster.settings.approvals import GateException
from larf_dagster.settings.config import RunSettings
from larf_dagster.store.gate_choices import GateChoice, GateChoices, SetIn
from larf_dagster.store.workspace import Workspace

E = TypeVar("E", bound=Evaluation)

_FLAG: SetIn = "a flag or the launchpad"
_UNRECORDED: SetIn = "an earlier run"


def record_gate_choices(
    run_settings: RunSettings, partition_key: str, choices: GateChoices
) -> None:
    """Record who chose each gate setting that this run was given, or that is laxer than usual.

    larf.toml does not say who edited it, so a lax value from there is attributed to the user of the
    first run that used it.
    """
    settings = run_settings.effective
    values = gate_values(settings)
    if named := {name for name in values if name in run_settings.given}:
        dropped = {name for name in values if _is_dropped(name, run_settings)}
        given = {name: values[name] for name in sorted(named | dropped)}
        choices.record(partition_key, given, _FLAG, settings.reason, settings.approver)
    for name in laxer_settings(values, run_settings.configured):
        if name not in _choices_in_force(run_settings, partition_key, choices):
            set_in = _UNRECORDED if _is_from_flag(name, run_settings) else "larf.toml"
            choices.record(partition_key, {name: values[name]}, set_in, None)


def _choices_in_force(
    run_settings: RunSettings, partition_key: str, choices: GateChoices
) -> dict[str, GateChoice]:
    """Return the record of who chose each gate setting's present value, where there is one."""
    values = gate_values(run_settings.effective)
    return {
        choice.setting: choice
        for choice in choices.all(partition_key)
        if choice.value == values[choice.setting]
        and (choice.set_in != "larf.toml") == _is_from_flag(choice.setting, run_settings)
    }


def _is_from_flag(name: str, run_settings: RunSettings) -> bool:
    return (
        name in run_settings.given
        or name in run_settings.inherited
        or _is_dropped(name, run_settings)
    )


def _is_dropped(name: str, run_settings: RunSettings) -> bool:
    """Tell whether this run's flags displaced a configured value, as --guard unsets guard_url."""
    differs = getattr(run_settings.effective, name) != getattr(run_settings.configured, name)
    return differs and name not in run_settings.inherited


def with_exceptions(
    evaluation: E,
    to_policy: Iterable[GateException],
    subject: Subject,
    requests: str,
    run_settings: RunSettings,
    partition_key: str,
    workspace: Workspace,
) -> E:
    """Return the evaluation with its exceptions, and with the earlier failures that still stand.

    `to_policy` holds the exceptions to the policy in the data, in the training and in this gate.
    """
    settings, log = run_settings.effective, ReleaseLog(workspace.ledger)
    values = gate_values(settings)
    choices = _choices_in_force(run_settings, partition_key, workspace.gate_choices)
    strictness = Strictness.of(requests, evaluation, values)
    approved = {exception.setting for exception in run_settings.exceptions}
    exceptions = [*distinct(to_policy)] + [
        _lax_setting(name, description, choices[name])
        for name, description in laxer_settings(values, run_settings.configured).items()
        if name not in approved
    ]
    granted = {
        exception.failure: exception
        for judged in log.evaluations_of(subject)
        if judged.made.passed and judged.has_dataset
        for exception in judged.result.exceptions
    }
    standing = []
    for failure in log.objections(subject, partition_key):
        if failure.is_retested_by(strictness, subject.base):
            continue
        eased = _eased_since(failure, strictness, choices) if failure.base == subject.base else None
        if found := granted.get(failure.sequence) or eased:
            exceptions.append(found)
            continue
        standing.append(failure.description)
        if NO_FAILURE_STANDS in settings.overridden:
            now = datetime.now(UTC)
            exceptions.append(_set_aside(failure, user(), now, settings.reason, settings.approver))
    found_out = {"exceptions": tuple(exceptions), "standing_failures": tuple(standing)}
    return evaluation.model_copy(update=found_out)


def not_set_aside(failures: Iterable[Failure], evaluation: Evaluation) -> list[Failure]:
    """List the failures for which this evaluation has no exception."""
    set_aside = {exception.failure for exception in evaluation.exceptions}
    return [failure for failure in failures if failure.sequence not in set_aside]


def require_set_aside(failures: Iterable[Failure], evaluation: Evaluation) -> None:
    if standing := not_set_aside(failures, evaluation):
        message = f"These weights {standing[0].description}, which stands: evaluate them again."
        raise GateError(NO_FAILURE_STANDS, message)


def _lax_setting(name: str, description: str, choice: GateChoice) -> GateException:
    what = f"{description}, set in {choice.set_in}."
    return GateException(
        what=what,
        by=choice.by,
        at=choice.at,
        reason=choice.reason,
        setting=name,
        approver=choice.approver,
    )


def _eased_since(
    failure: Failure, strictness: Strictness, choices: dict[str, GateChoice]
) -> GateException | None:
    """Return an exception if a person loosened the gate after this failure, or else None."""
    if not (failure.strictness and strictness.measures_as_much_as(failure.strictness)):
        return None
    eased = strictness.settings_eased_from(failure.strictness)
    raised = [
        choice
        for name, choice in choices.items()
        if name in eased and choice.sequence > failure.sequence and choice.set_in != _UNRECORDED
    ]
    if len(raised) < len(eased):
        return None
    last = max(raised, key=lambda choice: choice.sequence)
    return _set_aside(failure, last.by, last.repeated_at, last.reason, last.approver)


def _set_aside(
    failure: Failure, by: str, at: datetime, reason: str | None, approver: str | None
) -> GateException:
    what = f"These weights {failure.description}."
    return GateException(
        what=what, by=by, at=at, reason=reason, failure=failure.sequence, approver=approver
    )
