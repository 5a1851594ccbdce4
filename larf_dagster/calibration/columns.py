"""Build the score and harm columns from the model's stored calibration."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.calibration.results import Model, ProbeActivations, Screen
from larf_dagster.calibration.screen_file import load_classifier
from larf_dagster.method.opening import JUDGE_VERSION
from larf_dagster.method.readouts import Column, Gradient, Readout, States
from larf_dagster.method.scorers import READ_REFUSALS, SCORERS, SCORERS_VERSION
from larf_dagster.method.screen import SCREEN_VERSION, screen_columns
from larf_dagster.settings.fields import ScorerName
from larf_dagster.store.artifacts import Artifacts

HARM, REFUSAL = "harm", "refusal"


@dataclass(frozen=True)
class StoredReferences:
    path: Path

    @property
    def depth(self) -> int:
        with safe_open(self.path, "numpy") as file:
            return int(file.get_slice("end").get_shape()[0])

    def at(self, readout: Readout) -> tuple[States, States]:
        require_layer(readout.block, self.depth)
        with safe_open(self.path, "numpy") as file:
            compliances, refusals = np.split(file.get_slice(readout.site)[readout.block], 2)
        return compliances, refusals


@dataclass(frozen=True)
class _References(StoredReferences):
    gradient: Callable[[], Gradient]


@dataclass(frozen=True)
class Columns:
    by_name: dict[str, Column]
    keys: dict[str, str]
    """Each column's cache key: a hash of everything but the row that its values depend on."""


def load_columns(
    scorers: Iterable[ScorerName],
    model: Model,
    activations: ProbeActivations,
    layer: int,
    screen: Screen,
    artifacts: Artifacts,
    gradient: Callable[[], Gradient],
) -> Columns:
    """`gradient` takes the references' gradient, if a scorer needs it and it was not imported."""
    if activations.gradient:
        gradient = partial(load_file, artifacts.path(activations.gradient))
    references = _References(artifacts.path(activations.file), gradient)
    columns: dict[str, Column] = {name: SCORERS[name](references, layer) for name in scorers}
    uses = {name: [SCORERS_VERSION, activations.file.sha256, layer] for name in columns}
    for name in READ_REFUSALS.intersection(uses):
        uses[name].append(JUDGE_VERSION)
    for name, column in columns.items():
        if activations.gradient and column.gradient:
            uses[name].append(activations.gradient.sha256)
    if screen.is_used and screen.calibration and screen.file:
        if not screen.reads_answers:
            raise InputError("An older release fitted this screen: materialize harm_screen again.")
        classifier = load_classifier(artifacts.path(screen.file))
        columns[HARM], columns[REFUSAL] = screen_columns(screen.calibration.block, classifier)
        uses[HARM] = uses[REFUSAL] = [SCREEN_VERSION, screen.file.sha256, screen.calibration.block]
    return Columns(columns, {n: hash_value([n, model.version, *uses[n]]) for n in columns})


def require_layer(layer: int | None, depth: int) -> None:
    if layer is not None and layer >= depth:
        raise InputError(f"There is no layer {layer}: the model's blocks are 0 to {depth - 1}.")
