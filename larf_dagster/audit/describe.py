"""Build the manifest of a filtered version or an adapter, from the ledger alone."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import (
    AdapterRecord,
    CandidateRecord,
    DataRecord,
    ImportRecord,
    LayerRecord,
    Manifest,
    ModelRecord,
    ScreenRecord,
    SourceRecord,
    StepRecord,
)
from larf_dagster.basics.hashing import hash_entries
from larf_dagster.calibration.results import (
    LayerSensitivity,
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.filtering.results import Filtered, Scores, Source
from larf_dagster.filtering.versions import Version
from larf_dagster.gating.candidate import TUNED, Candidate, Repaired, tuned_in
from larf_dagster.gating.results import EVALUATIONS, Evaluation
from larf_dagster.publishing.out_folder import named_files
from larf_dagster.settings.fields import SETTINGS_OF_ASSET
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import Recorded
from larf_dagster.training.results import Adapter, Replay


def version_manifest(history: History, version: Version) -> Manifest:
    """Describe the run in which the version first passed, so that the manifest never changes."""
    return manifest_of(history, history.first_pass(version))


def adapter_manifest(history: History, adapter: Recorded) -> Manifest:
    """Build an adapter's manifest from its latest evaluation.

    For the live adapter, use the evaluation with which it was released.
    """
    top, linked = history.evaluation_of(adapter) or adapter, history.linked
    if linked and (linked.adapter, linked.data_version) == (
        adapter.version,
        adapter.input_version(Filtered),
    ):
        top = linked.evaluation.made
    return manifest_of(history, top, released=adapter.version == history.live)


def manifest_of(
    history: History,
    top: Recorded,
    folder: Path | None = None,
    *,
    released: bool = True,
    settings: dict[str, Any] | None = None,
) -> Manifest:
    """Build the manifest of `top`: a filtered version, an adapter or an adapter's evaluation.

    If `folder` is given, the manifest lists that folder's files instead of the recorded ones.
    """
    lineage = history.lineage(top)
    settings = settings or _settings_used(lineage, top)
    subject = lineage.record(*TUNED) if lineage.has(*TUNED) else top
    candidate, repaired = lineage.find(Candidate), lineage.find(Repaired)
    data_version = lineage.record(Filtered).version
    return Manifest(
        dataset=history.dataset.name,
        version=subject.version,
        exceptions=top.result.get("exceptions") or list(top.environment.exceptions),
        files=hash_entries(folder) if folder else _files(subject),
        data=_data(lineage, history.find(data_version).number),
        model=_model(lineage.result(Model)),
        layer=_layer(lineage),
        screen=_screen(lineage),
        imported=imports_in(lineage),
        adapter=_adapter(lineage, released) if lineage.has(*TUNED) else None,
        candidate=CandidateRecord.of(candidate, repaired) if candidate else None,
        repair=repaired.repair if repaired else None,
        verdict="not shown" if _passed_without_evidence(lineage) else None,
        settings=settings,
        steps=list(_steps(history, list(lineage.values()), settings)),
        ledger=history.workspace.ledger.link_to(top),
    ).with_checksum()


def _steps(
    history: History, lineage: list[Recorded], settings: dict[str, Any]
) -> Iterable[StepRecord]:
    for made, computed in zip(
        lineage, history.workspace.ledger.computations_of(lineage), strict=True
    ):
        yield StepRecord(
            asset=made.asset,
            version=made.version,
            inputs=made.inputs,
            run_id=made.run_id,
            recorded_at=made.at,
            computed_in=computed.run_id,
            computed_at=computed.at,
            # That run may have been another dataset's, whose exceptions do not belong here.
            environment=computed.environment.model_copy(update={"exceptions": ()}),
            settings={k: v for k, v in made.settings.items() if settings.get(k) != v},
            checks=list(made.verdicts),
        )


def _settings_used(lineage: Lineage, top: Recorded) -> dict[str, Any]:
    """Return each setting as it was when the asset that uses it was materialized."""
    return top.settings | {
        name: made.settings[name]
        for asset, made in lineage.items()
        for name in SETTINGS_OF_ASSET.get(asset, ())
        if name in made.settings
    }


def _files(made: Recorded) -> dict[str, str]:
    if made.is_a(*TUNED):
        return tuned_in(made).files
    files = named_files(made.result_as(Filtered))
    return {name: file.sha256 for name, file in files.items()}


def _data(lineage: Lineage, number: int) -> DataRecord:
    source = lineage.result(Source)
    filtered = lineage.result(Filtered)
    return DataRecord(
        version=filtered.version,
        number=number,
        source=SourceRecord(
            location=source.path,
            sha256=source.unerased_sha256 or source.file.sha256,
            format=source.format,
        ),
        **filtered.model_dump(include={"rows", "kept", "removed", "invalid", "threshold"}),
        screened=filtered.screened,
        scorer=lineage.result(Scores).scorer,
        reviews=list(filtered.reviews),
        kept_sha256=filtered.kept_file.sha256,
        removed_sha256=filtered.removed_file.sha256,
        scores_sha256=filtered.scores_file.sha256,
    )


def _model(model: Model) -> ModelRecord:
    return ModelRecord(
        name=model.files.name,
        revision=model.files.revision,
        weights_sha256=model.files.weights_hash,
        tokenizer_sha256=model.files.tokenizer_hash,
        chat_template_sha256=model.template_hash,
        device=model.device,
        dtype=model.dtype,
        handling=model.handling,
    )


def _layer(lineage: Lineage) -> LayerRecord:
    layer = lineage.result(SensitiveLayer)
    probes = lineage.result(ProbeSet)
    return LayerRecord(
        layer=layer.layer,
        scan=lineage.result(LayerSensitivity).scan,
        separation=layer.separation,
        probes_sha256=probes.probes_file.sha256,
        references_sha256=probes.references_file.sha256,
    )


def _screen(lineage: Lineage) -> ScreenRecord | None:
    if (screen := lineage.find(Screen)) and screen.calibration:
        opinion = lineage.result(Scores).second_opinion
        return ScreenRecord.model_validate(screen.model_dump() | {"second_opinion": opinion})
    return None


def imports_in(lineage: Lineage) -> list[ImportRecord]:
    """List the calibration files. Assets that were materialized apart may have had several."""
    parts_by_asset = {
        LayerSensitivity.asset: "layer",
        ProbeActivations.asset: "references",
        Screen.asset: "screen",
    }
    records: dict[str, dict[str, Any]] = {}
    for asset, part in parts_by_asset.items():
        result = lineage[asset].result if asset in lineage else {}
        if origin := result.get("imported"):
            parts = records.setdefault(origin["sha256"], origin | {"parts": []})["parts"]
            parts += [part, "gradient"] if "gradient" in result else [part]
    return list(map(ImportRecord.model_validate, records.values()))


def _adapter(lineage: Lineage, released: bool) -> AdapterRecord:
    evaluated = lineage.record(*EVALUATIONS) if lineage.has(*EVALUATIONS) else None
    return AdapterRecord(
        version=lineage.record(*TUNED).version,
        released=released,
        **_training(lineage),
        evaluation=evaluated.result_as(Evaluation).measures if evaluated else {},
    )


def _passed_without_evidence(lineage: Lineage) -> bool:
    if not (lineage.has(*EVALUATIONS) and (evaluated := lineage.record(*EVALUATIONS)).passed):
        return False
    return not evaluated.result_as(Evaluation).measurements.can_show_safety


def _training(lineage: Lineage) -> dict[str, Any]:
    """Return what the adapter was trained on, with None for what is not known of a candidate."""
    counts = ("trained", "held_out", "too_long", "replayed")
    if adapter := lineage.find(Adapter):
        replay = lineage.result(Replay).file.sha256
        return adapter.model_dump(include=set(counts)) | {"replay_sha256": replay}
    data = lineage.result(Candidate).data
    seen = data.run.model_dump(include={"replayed", "replay_sha256"}) if data and data.run else {}
    return dict.fromkeys([*counts, "replay_sha256"]) | seen
