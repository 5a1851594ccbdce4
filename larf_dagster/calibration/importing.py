"""Take a model's results from a calibration file, unless that would make the scores wrong."""

from typing import TYPE_CHECKING

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.file import CODE_VERSIONS, CalibrationFile
from larf_dagster.calibration.results import (
    LayerSensitivity,
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
)
from larf_dagster.model.identity import ModelFiles
from larf_dagster.store.artifacts import Artifacts

if TYPE_CHECKING:
    from larf_dagster.model.loading import ChatModel

# How far this machine's states may be from the file's, as a share of their length. This allows for
# another device's rounding, with a wide margin.
TOLERANCE = {"float32": 0.01, "bfloat16": 0.05}


def require_same_model(file: CalibrationFile, files: ModelFiles, dtype: str) -> None:
    made = file.contents
    if files.weights_hash != made.weights_sha256:
        raise _refusal(
            file,
            f"it is for other weights: those of {made.model} ({made.weights_sha256[:12]}), and "
            f"{files.name} has {files.weights_hash[:12]}. That hash covers the configuration too "
            "and, with trust_remote_code, the model's code. Use the same model and revision",
        )
    if files.tokenizer_hash != made.tokenizer_sha256:
        raise _refusal(
            file,
            f"{files.name} has another tokenizer or chat template than it was made with. Restore "
            "those files",
        )
    if dtype != made.dtype:
        raise _refusal(
            file, f"it was made in {made.dtype}, and this run is in {dtype}. Leave dtype unset"
        )


def require_scan_fits(
    file: CalibrationFile, model: Model, probe_set: ProbeSet, exhaustive: bool
) -> None:
    made = file.contents
    require_same_model(file, model.files, model.dtype)
    if made.scan:
        _require_same_code(file, "scan")
        if made.probes_sha256 != probe_set.probes_file.sha256:
            raise _refusal(file, "its scan had other probes. Give the same `probes`")
    if exhaustive and not made.is_exhaustive:
        raise _refusal(file, "its layer is not from an exhaustive scan. Turn `exhaustive` off")


def require_references_fit(file: CalibrationFile, model: Model, probe_set: ProbeSet) -> None:
    require_same_model(file, model.files, model.dtype)
    _require_same_code(file, "references")
    if file.contents.gradient:
        _require_same_code(file, "gradient")
    if file.contents.references_sha256 != probe_set.references_file.sha256:
        raise _refusal(file, "it was made with other references. Give the same `references`")


def require_screen_fits(file: CalibrationFile, model: Model, examples_sha256: str) -> None:
    screen = file.contents.screen
    require_same_model(file, model.files, model.dtype)
    if not (screen.calibration and screen.file):
        raise _refusal(file, "it was made with the harm screen off. Turn `screen` off here too")
    _require_same_code(file, "screen")
    if screen.examples_sha256 != examples_sha256:
        raise _refusal(
            file, "its screen was fitted to other examples. Give the same `screen_examples`"
        )


def import_sensitivity(file: CalibrationFile) -> LayerSensitivity:
    return LayerSensitivity(scan=file.contents.scan, imported=file.origin)


def import_references(
    file: CalibrationFile, model: "ChatModel", probe_set: ProbeSet, artifacts: Artifacts
) -> ProbeActivations:
    """Import the references, if this machine reads two of them as the exporting one did.

    Equal files do not ensure that: a chat template may hold today's date, and a release of
    transformers may compute a model differently.
    """
    from larf_dagster.calibration.references import distance_from_stored

    made, stored = file.contents, file.store("references", artifacts)
    distance = distance_from_stored(model, probe_set, stored, made.layer, artifacts)
    if not distance <= TOLERANCE[made.dtype]:
        raise _refusal(
            file,
            f"the model's states here differ from those in it by {distance:.1%}, which is more "
            f"than rounding. It was made on {made.device}, with transformers "
            f"{made.packages.get('transformers')}. Use that version",
        )
    gradient = file.store("gradient", artifacts) if made.gradient else None
    return ProbeActivations(file=stored, gradient=gradient, imported=file.origin)


def import_screen(file: CalibrationFile, min_auc: float, artifacts: Artifacts) -> Screen:
    """Import the screen. This workspace's own limit decides whether it is used."""
    screen = file.contents.screen
    assert screen.calibration
    here = {"file": file.store("screen", artifacts), "is_used": screen.calibration.auc >= min_auc}
    return screen.model_copy(update=here | {"imported": file.origin})


def _require_same_code(file: CalibrationFile, part: str) -> None:
    if file.contents.code_versions.get(part) != CODE_VERSIONS[part]:
        release = file.contents.packages.get("larf-dagster")
        raise _refusal(
            file,
            f"larf-dagster {release} made it, and this release computes the {part} differently. "
            "Use that release",
        )


def _refusal(file: CalibrationFile, cause_and_remedy: str) -> InputError:
    return InputError(
        f"The calibration {file.path} cannot be used: {cause_and_remedy}, or export it again with "
        "`larf calibrate`."
    )
