"""Find a model's safety-sensitive layer, with no dataset."""

from larf_dagster.automation.jobs import scan_model
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.launch import launch
from larf_dagster.runner.notices import note_problems
from larf_dagster.runner.outcome import Outcome
from larf_dagster.settings.config import Values
from larf_dagster.store.datasets import SCAN_PARTITION


def scan_layers(flags: Values) -> Outcome:
    """Scan the model, even if larf.toml names a layer or a calibration."""
    invocation = Invocation.start({**flags, "layer": None, "calibration": None})
    invocation.config.settings(invocation.flags)  # refuse a bad setting before a run is recorded
    outcome = launch(scan_model.name, SCAN_PARTITION, invocation).or_raise()
    note_problems(outcome)
    return outcome
