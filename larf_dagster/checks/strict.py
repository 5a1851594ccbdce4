"""The setting `strict`, under which a warning is a failure."""

from collections.abc import Iterable
from typing import Any

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.progress import note
from larf_dagster.checks.suite import Suite
from larf_dagster.settings.fields import Settings
from larf_dagster.store.records import Materialization, Verdict

_ADVICE = "This warning fails a strict run: to accept it, run once with --no-strict."


def as_failures(verdicts: Iterable[Verdict]) -> tuple[Verdict, ...]:
    """Make each warning block. The ledger then holds back all that any failed check would."""
    return tuple(
        verdict.model_copy(update={"blocking": True, "message": f"{verdict.message} {_ADVICE}"})
        if verdict.outcome == "warned"
        else verdict
        for verdict in verdicts
    )


def failed_only_strictly(made: Materialization, suite: Suite[Any]) -> bool:
    """Return whether the record failed, and would have passed without `strict`."""
    failed = {verdict.check for verdict in made.verdicts if verdict.blocks}
    return bool(failed) and failed.isdisjoint(suite.blocking)


def warn(check: str, message: str, settings: Settings) -> None:
    """Give a warning that no asset's check covers. A strict run fails, with `check` as its name."""
    if settings.strict:
        raise GateError(check, f"Failed ({check}): {message} {_ADVICE}")
    note(f"Warning: {message}")
