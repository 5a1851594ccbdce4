"""Which failed checks a person may override, and how that is recorded."""

from collections.abc import Sequence

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.people import actor
from larf_dagster.settings.fields import OVERRIDABLE, Settings
from larf_dagster.store.records import Override, Verdict


def overridden_checks(settings: Settings) -> set[str]:
    if others := sorted(settings.overridden - set(OVERRIDABLE)):
        raise InputError(f"{others[0]} cannot be overridden; only {', '.join(OVERRIDABLE)} can.")
    return settings.overridden


def with_overrides(verdicts: Sequence[Verdict], settings: Settings) -> tuple[Verdict, ...]:
    """Record an override on each blocking verdict whose check `--override` names.

    The override is stored in the verdict, so a later run that checks again does not inherit it.
    """
    checks = overridden_checks(settings)
    override = Override(**actor(settings.approver), reason=str(settings.reason))
    return tuple(
        verdict.model_copy(update={"override": override})
        if verdict.blocks and verdict.check in checks
        else verdict
        for verdict in verdicts
    )
