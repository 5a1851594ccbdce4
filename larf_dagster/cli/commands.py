"""What each command does, once its flags are read. Each returns whether every gate passed."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from larf_dagster.automation import filter_dataset, scan_model
from larf_dagster.cli import summary
from larf_dagster.cli.launch import launch
from larf_dagster.cli.outcome import Outcome
from larf_dagster.data.formats import detect_format
from larf_dagster.pipeline.outputs import OutFolder
from larf_dagster.pipeline.results import Filtered
from larf_dagster.settings import Settings
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.workspace import Workspace


def run(data: Path, name: str | None, out: Path | None, settings: Settings, as_json: bool) -> bool:
    detect_format(data)  # so that a mistyped path claims no name
    workspace = Workspace()
    folder = OutFolder(out, data, workspace.artifacts) if out else None
    if folder:
        folder.require_usable()
    partition_key = workspace.datasets.register(data, name)
    outcome = Outcome(launch(filter_dataset.name, partition_key, settings, workspace))

    notices = list(summary.problems(outcome, data))
    filtered = outcome.result("filtered_dataset", Filtered)
    if filtered and outcome.passed:
        stored = {stem: workspace.artifacts.path(file) for stem, file in filtered.files.items()}
        outcome = Outcome(outcome.made, folder.write(filtered) if folder else stored)
    elif folder and (aside := folder.set_aside()):
        notices.append(f"The earlier files in {out} were moved to {aside}.")
    _show(notices, outcome.run_report() if as_json else None, summary.run_summary(outcome))
    return outcome.passed


def scan(settings: Settings, as_json: bool) -> bool:
    outcome = Outcome(launch(scan_model.name, SCAN_PARTITION, settings, Workspace()))
    report = outcome.scan_report() if as_json else None
    _show(summary.problems(outcome), report, summary.scan_summary(outcome))
    return outcome.passed


def _show(notices: Iterable[str], report: dict[str, Any] | None, lines: Iterable[str]) -> None:
    for notice in notices:
        print(notice, file=sys.stderr)
    print(json.dumps(report) if report else "\n".join(lines))
