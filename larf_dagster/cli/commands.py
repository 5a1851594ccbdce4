"""What each command does, once its flags are read. Each returns whether every gate passed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from larf_dagster.assets.inputs import require_intact, sound_lineage
from larf_dagster.audit.history import History
from larf_dagster.audit.publication import papers_of
from larf_dagster.audit.review import review_rows
from larf_dagster.automation.jobs import filter_dataset, finetune_dataset, record_audit, scan_model
from larf_dagster.cli import preflight, summary
from larf_dagster.cli.exits import PartlyDoneError
from larf_dagster.cli.launch import launch
from larf_dagster.cli.outcome import Outcome
from larf_dagster.config import Config, Values, checked, load_settings
from larf_dagster.environment import user
from larf_dagster.errors import InputError
from larf_dagster.pipeline.outputs import REPORT, OutFolder
from larf_dagster.pipeline.results import Filtered, Samples
from larf_dagster.progress import note
from larf_dagster.settings import Settings
from larf_dagster.store.datasets import SCAN_PARTITION, Dataset
from larf_dagster.store.reviews import Decision
from larf_dagster.store.workspace import Workspace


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
    flags, workspace = checked(flags), Workspace()
    dataset, folder = preflight.admit(data, name, out, flags, workspace, tune=tune, fresh=fresh)

    outcome = _filter_into(folder, dataset, flags, workspace)
    report, lines = outcome.run_report(workspace), list(summary.run_summary(outcome, workspace))
    if tune:
        if outcome.passed:
            outcome = outcome.then(_tune(dataset, flags, workspace, after=outcome.run_id))
        report |= outcome.tuning_report(workspace.artifacts)
        lines += summary.tuning_summary(outcome, workspace)
    return _conclude(outcome, report, [*lines, *summary.default_model_note(outcome)], as_json)


def finetune(name: str, flags: Values, *, as_json: bool) -> bool:
    flags, workspace = checked(flags), Workspace()
    dataset = workspace.datasets.named(name)
    preflight.check_settings(flags, dataset.name, dataset.flags, tune=True)
    seen = workspace.ledger.latest(dataset.key)
    has_changed = preflight.has_changed(dataset, seen, workspace)

    if "override" in flags:
        if has_changed:
            raise InputError(f"{dataset.source} is not what was checked: `larf run` it first.")
        outcome = _filter(dataset, flags, workspace)  # which the failure had stopped
        if outcome.passed:
            outcome = outcome.then(_tune(dataset, flags, workspace, after=outcome.run_id))
    else:
        # The training step asks again. Asking now spares evaluating the base model first.
        lineage = sound_lineage(["filtered_dataset"], seen)
        filtered = Filtered.model_validate(lineage["filtered_dataset"].result)
        require_intact({"filtered_dataset": filtered}, workspace.artifacts)
        if has_changed:
            note("Warning: the source has changed. This trains on it as it was last filtered.")
        _note_all(summary.overrides(Outcome(lineage)))
        outcome = _tune(dataset, flags, workspace)
    report = outcome.tuning_report(workspace.artifacts)
    return _conclude(outcome, report, summary.tuning_summary(outcome, workspace), as_json)


def review(
    name: str,
    rows: Sequence[str],
    decisions: Sequence[Decision],
    reason: str,
    out: Path | None,
    flags: Values,
    *,
    as_json: bool,
) -> bool:
    if len(decisions) != 1:
        raise InputError("Give one of --keep, --remove and --undo.")
    flags, workspace = checked(flags), Workspace()
    dataset = workspace.datasets.named(name)
    if "override" in flags:  # one reason serves both
        flags["reason"] = reason
    preflight.check_settings(flags, dataset.name, dataset.flags, tune=False)
    folder = preflight.out_folder(out, dataset.source, workspace) if out else None
    review_rows(History(dataset, workspace), rows, decisions[0], reason, workspace)
    note("The review is recorded. It reaches the outbox with the next run that passes.")
    outcome = _filter_into(folder, dataset, flags, workspace)
    lines = summary.run_summary(outcome, workspace)
    return _conclude(outcome, outcome.run_report(workspace), lines, as_json)


def scan(flags: Values, *, as_json: bool) -> bool:
    load_settings(flags := checked({**flags, "layer": None}))
    outcome = launch(scan_model.name, SCAN_PARTITION, flags, Workspace()).or_raise()
    _note_all(summary.problems(outcome))
    lines = [*summary.scan_summary(outcome), *summary.default_model_note(outcome)]
    return _conclude(outcome, outcome.scan_report(), lines, as_json)


def export(name: str, wanted: str | None, out: Path, flags: Values, *, as_json: bool) -> bool:
    workspace = Workspace()
    dataset = workspace.datasets.named(name)
    history = History(dataset, workspace)
    version = history.find(wanted)
    require_intact({"filtered_dataset": version.filtered}, workspace.artifacts)
    folder = preflight.out_folder(out, dataset.source, workspace)
    settings = load_settings(flags, dataset.name, dataset.flags)
    files = _write(history, version.filtered.version, folder, settings, workspace)
    if count := workspace.reviews.pending_removals(dataset.key, version.filtered.version):
        note(f"Warning: this version still keeps rows that a review has removed ({count:,}).")
    report = {
        "passed": True,
        "failed_checks": [],
        "version": version.filtered.version,
        "number": version.number,
        "files": {stem: str(path) for stem, path in files.items()},
    }
    return _conclude(Outcome({}), report, summary.export_summary(version, files), as_json)


def _write(
    history: History, wanted: str, folder: OutFolder, settings: Settings, workspace: Workspace
) -> dict[str, Path]:
    """The ledger notes where, so that a deletion request can name the copy."""
    workspace.ledger.require_erasures_finished()
    version = history.find(wanted)
    details = {"folder": str(folder.folder.absolute()), "by": user()}
    workspace.ledger.record_event("written", version.filtered.version, details)
    return folder.write(version.filtered, papers_of(history, version, settings, workspace))


def _filter_into(
    folder: OutFolder | None, dataset: Dataset, flags: Values, workspace: Workspace
) -> Outcome:
    outcome = _filter(dataset, flags, workspace)
    filtered = outcome.result("filtered_dataset", Filtered)
    if not (filtered and outcome.passed):
        if folder and (aside := folder.set_aside()):
            note(f"The earlier files in {folder.folder} were moved to {aside}.")
        return outcome
    if folder:
        settings = Settings(**outcome.made["filtered_dataset"].settings)
        files = _write(History(dataset, workspace), filtered.version, folder, settings, workspace)
    else:
        files = {stem: workspace.artifacts.path(file) for stem, file in filtered.files.items()}
        files["report"] = workspace.outbox_link(dataset.key) / REPORT
    return replace(outcome, files=files)


def _filter(dataset: Dataset, flags: Values, workspace: Workspace) -> Outcome:
    return _launch(filter_dataset.name, dataset, flags, workspace).or_raise()


def _tune(
    dataset: Dataset, flags: Values, workspace: Workspace, after: str | None = None
) -> Outcome:
    samples = workspace.ledger.latest(dataset.key, after or "")["samples"]
    try:  # the training step asks again, but only after the base model has been evaluated
        Samples.model_validate(samples.result).require_demonstrations()
    except InputError as error:
        return Outcome({}, error=error)
    outcome = _launch(finetune_dataset.name, dataset, flags, workspace, after)
    if "finetuned_adapter" in outcome.made and not outcome.passed:  # a command stops at a gate
        launch(record_audit.name, dataset.key, {}, workspace, outcome.run_id)
    return outcome


def _launch(
    job: str, dataset: Dataset, flags: Values, workspace: Workspace, after: str | None = None
) -> Outcome:
    """The flags are remembered first, so that no run that is waiting goes on with the old ones.

    An error puts the old ones back: a mistyped model's name should not outlive its run.
    """
    known = workspace.datasets.get(dataset.key).flags
    workspace.datasets.remember(dataset.key, Config.read().to_remember(flags, dataset.name, known))
    outcome = launch(job, dataset.key, flags, workspace, after)
    if outcome.error:
        workspace.datasets.remember(dataset.key, known)
    _note_all(summary.problems(outcome))
    return outcome


def _note_all(notices: Iterable[str]) -> None:
    for notice in notices:
        note(notice)


def _conclude(
    outcome: Outcome, report: dict[str, Any], lines: Iterable[str], as_json: bool
) -> bool:
    if not as_json:
        print("\n".join(lines))
    if outcome.error:
        raise PartlyDoneError(report) from outcome.error
    if as_json:
        print(json.dumps(report))
    return outcome.passed
