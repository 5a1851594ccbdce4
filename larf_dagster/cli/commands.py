"""Call the runner for each command and print the result. Return whether every gate passed."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.terminal import print_json, print_lines
from larf_dagster.cli import summary
from larf_dagster.cli.exits import PartlyDoneError
from larf_dagster.cli.flags import AUDIT, REPORT
from larf_dagster.runner.command_lock import hold_command_lock
from larf_dagster.runner.datasets import filter_into
from larf_dagster.runner.finetune import train_after, train_on_latest
from larf_dagster.runner.gate import gate_candidate
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.preflight import prepare_dataset
from larf_dagster.runner.review import review_and_filter, review_file_and_filter
from larf_dagster.runner.scan import scan_layers
from larf_dagster.settings.config import Values
from larf_dagster.store.reviews import Decision


def run(
    data: str,
    name: str | None,
    out: Path | None,
    flags: Values,
    *,
    tune: bool,
    fresh: bool,
    as_json: bool,
) -> bool:
    invocation = Invocation.start(flags)
    workspace = invocation.workspace
    with prepare_dataset(data, name, out, invocation, tune=tune, fresh=fresh) as (dataset, folder):
        outcome = filter_into(folder, dataset, invocation)
        report, lines = outcome.run_report(workspace), list(summary.run_summary(outcome, workspace))
        if tune:
            outcome = train_after(outcome, dataset, invocation)
            report |= outcome.tuning_report(workspace)
            lines = [
                *summary.exceptions(outcome),
                *lines,
                *summary.tuning_summary(outcome, workspace),
            ]
        return _conclude(outcome, report, [*lines, *summary.default_model_note(outcome)], as_json)


def finetune(name: str, flags: Values, *, as_json: bool) -> bool:
    invocation = Invocation.start(flags)
    workspace = invocation.workspace
    with hold_command_lock(name, workspace):
        outcome = train_on_latest(name, invocation)
        report = outcome.tuning_report(workspace)
        lines = [*summary.exceptions(outcome), *summary.tuning_summary(outcome, workspace)]
        return _conclude(outcome, report, lines, as_json)


def gate(dataset: str | None, out: Path | None, flags: Values, *, as_json: bool) -> bool:
    invocation = Invocation.start(flags)
    result, outcome = gate_candidate(dataset, out, invocation)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_lines(summary.gate_summary(result, outcome, invocation.workspace))
    return result.passed


def review(
    name: str,
    rows: Sequence[str],
    seen_in: str | None,
    decisions: Sequence[Decision],
    reason: str,
    file: Path | None,
    out: Path | None,
    flags: Values,
    *,
    as_json: bool,
) -> bool:
    if file is None:
        if not rows:
            raise InputError("Name the rows to review, or give a file of decisions with --from.")
        if len(decisions) != 1:
            raise InputError("Give one of --keep, --remove and --undo.")
    elif rows or decisions or seen_in or (reason and "override" not in flags):
        raise InputError(
            "The file of --from has the rows, the decisions and the reasons: give no others. "
            "Beside it, --reason only explains an --override."
        )
    invocation = Invocation.start(flags)
    outcome, hashes = (
        review_and_filter(name, rows, seen_in, decisions[0], reason, out, invocation)
        if file is None
        else review_file_and_filter(name, file, reason, out, invocation)
    )
    report = outcome.run_report(invocation.workspace) | {"row_hashes": hashes}
    return _conclude(outcome, report, summary.run_summary(outcome, invocation.workspace), as_json)


def scan(flags: Values, *, as_json: bool) -> bool:
    outcome = scan_layers(flags)
    lines = [*summary.scan_summary(outcome), *summary.default_model_note(outcome)]
    return _conclude(outcome, outcome.scan_report(), lines, as_json)


def export(name: str, wanted: str | None, out: Path, flags: Values, *, as_json: bool) -> bool:
    from larf_dagster.runner.export import export_version

    allowed = (*REPORT["Report"], *AUDIT["Audit"], "strict")
    if others := [flag for flag in flags if flag not in allowed]:
        raise InputError(f"--{others[0].replace('_', '-')} is for a trainer's folder: give --for.")
    version, files = export_version(name, wanted, out, Invocation.start(flags))
    report = {
        "passed": True,
        "failed_checks": [],
        "version": version.filtered.version,
        "number": version.number,
        "files": {stem: str(path) for stem, path in files.items()},
    }
    return _conclude(Outcome(), report, summary.export_summary(version, files), as_json)


def export_for(
    name: str, wanted: str | None, trainer: str, out: Path, flags: Values, *, as_json: bool
) -> bool:
    from larf_dagster.runner.export import export_for_trainer  # this imports torch

    if others := [flag for flag in flags if flag in REPORT["Report"]]:
        raise InputError(f"--{others[0].replace('_', '-')} is for the report, which --for omits.")
    manifest, files = export_for_trainer(name, wanted, trainer, out, Invocation.start(flags))
    assert manifest.export
    report = {
        "passed": True,
        "failed_checks": [],
        "version": manifest.data.version,
        "number": manifest.data.number,
        "files": {file: str(path) for file, path in files.items()},
        **manifest.export.model_dump(mode="json"),
    }
    lines = summary.trainer_summary(manifest.data, manifest.export, files)
    return _conclude(Outcome(), report, lines, as_json)


def _conclude(
    outcome: Outcome, report: dict[str, Any], lines: Iterable[str], as_json: bool
) -> bool:
    """Print the result, and return whether it passed. Raise if the run ended in an error.

    Call this while the command lock is held, so that the error undoes the command's flags.
    """
    if not as_json:
        print_lines(lines)
    if outcome.error:
        raise PartlyDoneError(report) from outcome.error
    if as_json:
        print_json(report)
    return outcome.passed
