"""What the UI shows of a check: its figures, why it failed, and what to do."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.terminal import printable
from larf_dagster.checks.suite import Check, Suite
from larf_dagster.resources.mistakes import fail_step, for_launchpad
from larf_dagster.store.records import Verdict, few_digits

_CODE_OR_MARKUP = re.compile(r"(?<!`)(`[^`]+`)(?!`)|[\\`*\[<&~]|(?<!\w)_")


def describe_check(check: Check[Any]) -> str:
    if not check.needs:
        return check.description
    return (
        f"{check.description}\n\nIt needs {check.needs}. Otherwise it is not run, which Dagster "
        "shows as skipped or, if the run failed, as failed with no result."
    )


def check_results(
    verdicts: Iterable[Verdict], suite: Suite[Any], resource: str
) -> Iterator[dg.AssetCheckResult]:
    """Convert verdicts for Dagster. One that was not run is left out, and so shows as skipped."""
    units = {check.name: f" ({check.unit})" for check in suite.checks if check.unit}
    for verdict in verdicts:
        if verdict.outcome == "not run":
            continue
        metadata: dict[str, Any] = {f"override, {k}": text for k, text in verdict.override or ()}
        for finding in verdict.findings:
            name, observed = finding.measure + units.get(verdict.check, ""), finding.observed
            metadata[name] = None if observed is None else few_digits(observed)
            metadata[f"{finding.measure}, expected"] = finding.limit
        stops = verdict.blocking and verdict.override is None
        yield dg.AssetCheckResult(
            check_name=verdict.check,
            passed=verdict.passed,
            severity=dg.AssetCheckSeverity.ERROR if stops else dg.AssetCheckSeverity.WARN,
            description=_as_markdown(for_launchpad(verdict.message, resource)),
            metadata=metadata,
        )


def log_failures(
    verdicts: Iterable[Verdict], asset: str, context: dg.AssetExecutionContext, resource: str
) -> None:
    """Say in the run's log why each check failed, and stop the step if one blocks.

    Dagster would stop it too, with a stack trace and only the check's name.
    """
    failed = [verdict for verdict in verdicts if not verdict.passed]
    blocking = [verdict for verdict in failed if verdict.blocks]

    def said(verdicts: Iterable[Verdict]) -> str:
        text = " ".join(f"{v.outcome.capitalize()} ({v.check}): {v.message}" for v in verdicts)
        return printable(for_launchpad(text, resource))

    for verdict in failed:
        if not verdict.blocks:
            context.log.warning(said([verdict]))
    if blocking:
        shown = GateError(blocking[0].check, said(blocking))
        fail_step(f"{asset} failed a check.", shown, dg.DagsterError(str(shown)))


def _as_markdown(text: str) -> str:
    """Escape all but code spans, because a message can quote a user's field or category."""
    return _CODE_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", printable(text))
