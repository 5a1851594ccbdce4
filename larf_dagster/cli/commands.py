"""What each command does, once its flags are read. Each returns whether every gate passed."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from larf_dagster.automation import filter_dataset, finetune_dataset, scan_model
from larf_dagster.cli import summary
from larf_dagster.cli.launch import launch
from larf_dagster.cli.outcome import Outcome
from larf_dagster.data.formats import detect_format
from larf_dagster.hashing import hash_file
from larf_dagster.pipeline.outputs import OutFolder
from larf_dagster.pipeline.results import Filtered
from larf_dagster.probes import load_evaluation_prompts, load_replay_prompts
from larf_dagster.progress import note
from larf_dagster.quality.gates import overridden_checks
from larf_dagster.settings import Settings, load_settings
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.workspace import Workspace

Flags = Mapping[str, Any]


def run(
    data: Path, name: str | None, out: Path | None, tune: bool, flags: Flags, as_json: bool
) -> bool:
    settings, workspace = load_settings(flags), Workspace()
    # Mistakes show now: before a name is claimed, and before an hour of scoring.
    detect_format(data)
    overridden_checks(settings)
    if tune:
        load_evaluation_prompts(settings.eval_harmful, settings.eval_safe)
        load_replay_prompts(settings.replay_prompts)
    folder = OutFolder(out, data, workspace.artifacts) if out else None
    if folder:
        folder.require_usable()
    key = workspace.datasets.register(data, name)

    outcome = Outcome(launch(filter_dataset.name, key, settings, workspace))
    _note_all(summary.problems(outcome, data))
    filtered = outcome.result("filtered_dataset", Filtered)
    if filtered and outcome.passed:
        stored = {stem: workspace.artifacts.path(file) for stem, file in filtered.files.items()}
        outcome = Outcome(outcome.made, folder.write(filtered) if folder else stored)
    elif folder and (aside := folder.set_aside()):
        note(f"The earlier files in {out} were moved to {aside}.")

    report, lines = outcome.run_report(), list(summary.run_summary(outcome))
    if tune:
        if outcome.passed:
            outcome = outcome.then(_tune(key, settings, workspace, after=outcome.run_id))
        report = outcome.run_report() | outcome.tuning_report(workspace.artifacts)
        lines += summary.tuning_summary(outcome, workspace)
    _show(report if as_json else None, [*lines, *summary.default_model_note(outcome)])
    return outcome.passed


def finetune(name: str, flags: Flags, as_json: bool) -> bool:
    settings, workspace = load_settings(flags), Workspace()
    key = workspace.datasets.key(name)
    latest = workspace.ledger.latest(key)
    source = latest.get("source_dataset")
    if source and overridden_checks(settings):
        # The failure stopped the filter, so that must finish first, as it was asked for then.
        filtering = Settings(**source.settings | settings.model_dump(include=set(flags)))
        outcome = Outcome(launch(filter_dataset.name, key, filtering, workspace))
        _note_all(summary.problems(outcome, workspace.datasets.source(key)))
        if outcome.passed:
            outcome = outcome.then(_tune(key, settings, workspace, after=outcome.run_id))
    else:
        with suppress(OSError):
            if source and hash_file(path := workspace.datasets.source(key)) != source.version:
                note(f"Warning: {path} has changed. This trains on it as it was last filtered.")
        outcome = _tune(key, settings, workspace)
    report = outcome.tuning_report(workspace.artifacts) if as_json else None
    _show(report, summary.tuning_summary(outcome, workspace))
    return outcome.passed


def scan(flags: Flags, as_json: bool) -> bool:
    settings = load_settings({**flags, "layer": None})
    outcome = Outcome(launch(scan_model.name, SCAN_PARTITION, settings, Workspace()))
    _note_all(summary.problems(outcome))
    lines = [*summary.scan_summary(outcome), *summary.default_model_note(outcome)]
    _show(outcome.scan_report() if as_json else None, lines)
    return outcome.passed


def _tune(key: str, settings: Settings, workspace: Workspace, after: str | None = None) -> Outcome:
    outcome = Outcome(launch(finetune_dataset.name, key, settings, workspace, after))
    _note_all(summary.problems(outcome))
    return outcome


def _note_all(notices: Iterable[str]) -> None:
    for notice in notices:
        note(notice)


def _show(report: dict[str, Any] | None, lines: Iterable[str]) -> None:
    print(json.dumps(report) if report else "\n".join(lines))
