"""Calibrate a model, or reuse what the workspace has, and export the result."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from larf_dagster.assets.overrides import overridden_checks
from larf_dagster.automation.jobs import calibrate_model
from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.exporting import export_calibration
from larf_dagster.calibration.file import CalibrationFile
from larf_dagster.calibration.refusal_gradient import cached_refusal_gradient, gradient_cache
from larf_dagster.calibration.results import ProbeSet
from larf_dagster.resources.model import Models
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.launch import launch
from larf_dagster.runner.notices import note_problems
from larf_dagster.runner.outcome import Outcome
from larf_dagster.settings.config import Values
from larf_dagster.settings.fields import SETTINGS_OF_ASSET, Settings
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.workspace import Workspace


def calibrate_and_export(
    out: Path, dataset: str | None, flags: Values
) -> tuple[Outcome, CalibrationFile | None]:
    """Return the run's outcome, and the file unless a check failed.

    The setting `calibration` is ignored, since it usually names the very file that is to be made.
    """
    invocation, out = Invocation.start({**flags, "calibration": None}), out.expanduser()
    _require_replaceable(out)
    config, workspace, remembered = invocation.config, invocation.workspace, {}
    if dataset and (dataset in workspace.datasets.all() or dataset not in config.dataset_names):
        remembered = workspace.datasets.named(dataset).flags
    settings = config.settings(invocation.flags, dataset or "", remembered)
    overridden_checks(settings)
    # The run belongs to no dataset, so the dataset's settings are given to it as flags.
    assets = (asset.key.path[-1] for asset in calibrate_model.assets)
    names = {name for asset in assets for name in SETTINGS_OF_ASSET.get(asset, ())}
    given = settings.model_dump(mode="json", include=names) | dict(invocation.flags)

    outcome = launch(calibrate_model.name, SCAN_PARTITION, replace(invocation, flags=given))
    note_problems(outcome.or_raise())
    if not outcome.passed:
        return outcome, None
    gradient = _gradient(outcome, settings, workspace)
    return outcome, export_calibration(outcome.made, gradient, out, workspace)


def _gradient(outcome: Outcome, settings: Settings, workspace: Workspace) -> Path | None:
    """Return the file of the references' gradient, if the scorer needs it or a run has taken it."""
    model, probe_set = outcome.model, outcome.made.result(ProbeSet)
    path = gradient_cache(model, probe_set, workspace)
    if settings.scorer != "influence" and not path.exists():
        return None
    with closing(Models(settings, workspace)) as models:  # this also mends a damaged cache
        models.acquire_model_lock()
        cached_refusal_gradient(models.open(model), model, probe_set, workspace)
    return path


def _require_replaceable(out: Path) -> None:
    if os.path.lexists(out):
        try:
            CalibrationFile.read(out, hash_of=lambda _: "")
        except InputError as error:
            raise InputError(
                f"{out} exists, and is not a calibration: delete it, or give another --out."
            ) from error
