"""Write the results of a model's calibration to a file."""

from pathlib import Path

from larf_dagster.basics.hashing import hash_file
from larf_dagster.calibration.file import CalibrationFile, Contents, write_calibration
from larf_dagster.calibration.results import (
    LayerSensitivity,
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.workspace import Workspace


def export_calibration(
    made: Lineage, gradient: Path | None, out: Path, workspace: Workspace
) -> CalibrationFile:
    model, probe_set = made.result(Model), made.result(ProbeSet)
    scan = made.result(LayerSensitivity).scan
    # The references may have been reused from a run on another device, or with other packages.
    (computed,) = workspace.ledger.computations_of([made.record(ProbeActivations)])
    contents = Contents(
        model=model.files.name if model.files.revision else model.files.folder.name,
        weights_sha256=model.files.weights_hash,
        tokenizer_sha256=model.files.tokenizer_hash,
        dtype=model.dtype,
        device=(workspace.ledger.of_run(computed.run_id).find(Model) or model).device,
        packages=computed.environment.packages,
        probes_sha256=probe_set.probes_file.sha256,
        references_sha256=probe_set.references_file.sha256,
        is_exhaustive=bool(scan) and made.record(LayerSensitivity).settings["exhaustive"],
        layer=made.result(SensitiveLayer).layer,
        scan=scan,
        references=made.result(ProbeActivations).file,
        screen=made.result(Screen),
        gradient=Artifact(sha256=hash_file(gradient), suffix=".safetensors") if gradient else None,
    )
    tensors = {part: workspace.artifacts.path(file) for part, file in contents.tensors.items()}
    write_calibration(contents, tensors | ({"gradient": gradient} if gradient else {}), out)
    return CalibrationFile.read(out, hash_file)
