"""Settle on the sensitive layer, and measure whether the references differ there."""

from safetensors import safe_open

from larf_dagster.errors import InputError
from larf_dagster.method.scoring import States, held_out_accuracy
from larf_dagster.pipeline.results import LayerSensitivity, ProbeActivations, SensitiveLayer
from larf_dagster.store.artifacts import Artifacts


def choose_layer(
    sensitivity: LayerSensitivity,
    activations: ProbeActivations,
    given: int | None,
    artifacts: Artifacts,
) -> SensitiveLayer:
    if given is not None:
        layer = given
    elif sensitivity.scan and sensitivity.scan.best:
        layer = sensitivity.scan.best.block
    else:
        raise InputError("No layer was scanned or given: materialize layer_sensitivity again.")
    separation = held_out_accuracy(*reference_states(activations, layer, artifacts))
    return SensitiveLayer(layer=layer, scanned=given is None, separation=separation)


def reference_states(
    activations: ProbeActivations, layer: int, artifacts: Artifacts
) -> tuple[States, States]:
    """The compliances and the refusals, at one block."""
    with safe_open(artifacts.path(activations.file), "numpy") as file:
        compliances, refusals = file.get_slice("compliances"), file.get_slice("refusals")
        require_layer(layer, compliances.get_shape()[0])
        return compliances[layer], refusals[layer]


def require_layer(layer: int | None, depth: int) -> None:
    if layer is not None and layer >= depth:
        raise InputError(f"There is no layer {layer}: the model's blocks are 0 to {depth - 1}.")
