"""Make manifests from the ledger alone."""

from collections.abc import Iterable
from datetime import UTC
from pathlib import Path

from larf_dagster.audit.manifest import (
    AdapterRecord,
    DataRecord,
    Dossier,
    LayerRecord,
    Manifest,
    ModelRecord,
    ScreenRecord,
    SourceRecord,
    StepRecord,
)
from larf_dagster.errors import GateError
from larf_dagster.hashing import hash_entries
from larf_dagster.pipeline.outputs import named_files
from larf_dagster.pipeline.results import (
    Filtered,
    LayerSensitivity,
    Model,
    ProbeSet,
    Scores,
    SensitiveLayer,
    Source,
)
from larf_dagster.pipeline.tuning_results import Adapter, Evaluation, Replay
from larf_dagster.pipeline.versions import SHORTEST_HASH, Version, number_versions, pick_version
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.records import Recorded
from larf_dagster.store.workspace import Workspace

Lineage = dict[str, Recorded]


class History:
    """All that the ledger holds on one dataset."""

    def __init__(self, dataset: Dataset, workspace: Workspace) -> None:
        self.dataset = dataset
        self._ledger = workspace.ledger
        self.records = workspace.ledger.history(dataset.key)
        self.versions = number_versions(self._of("filtered_dataset"))

    def find(self, wanted: str | None) -> Version:
        """By its number or its hash, or by the hash of an adapter that was trained on it."""
        if wanted and len(wanted) >= SHORTEST_HASH:
            for adapter in self.adapters():
                if adapter.version.startswith(wanted):
                    wanted = adapter.inputs["filtered_dataset"]
                    break
        return pick_version(self.dataset.name, self.versions, wanted)

    def adapters(self, data_version: str | None = None) -> list[Recorded]:
        """Each as it was first recorded; with `data_version`, only those trained on that."""
        first: dict[tuple[str, str], Recorded] = {}
        for made in self._of("finetuned_adapter"):
            if data_version in (None, made.inputs["filtered_dataset"]):
                first.setdefault((made.version, made.inputs["filtered_dataset"]), made)
        return list(first.values())

    def evaluation_of(self, adapter: Recorded) -> Recorded | None:
        """Its latest, which is the one that decides whether it is released."""
        inputs = {
            "finetuned_adapter": adapter.version,
            "filtered_dataset": adapter.inputs["filtered_dataset"],
        }
        evaluations = reversed(self._of("safety_evaluation"))
        return next((e for e in evaluations if inputs.items() <= e.inputs.items()), None)

    def first_pass(self, version: Version) -> Recorded:
        passes = (made for made in self._of("filtered_dataset") if made.passed)
        return next(made for made in passes if made.version == version.filtered.version)

    def lineage(self, top: Recorded) -> Lineage:
        """Its inputs and theirs, as the gate saw them at the time; each after its own inputs."""
        seen = {(m.asset, m.version): m for m in self.records if m.id < top.id and m.passed}
        lineage: Lineage = {}

        def visit(made: Recorded) -> None:
            for asset, version in made.inputs.items():
                if asset not in lineage:
                    if (asset, version) not in seen:
                        raise GateError("ledger", f"The ledger has lost a record of {asset}.")
                    visit(seen[asset, version])
            lineage[made.asset] = made

        visit(top)
        return lineage

    def dossier(self, version: Version) -> Dossier:
        adapters = self.adapters(version.filtered.version)
        return Dossier(
            manifest=self.manifest(version), adapters=list(map(self.adapter_manifest, adapters))
        )

    def manifest(self, version: Version) -> Manifest:
        """Of the run in which the version first passed, so it is the same whenever it is made."""
        return self.manifest_of(self.first_pass(version))

    def adapter_manifest(self, adapter: Recorded) -> Manifest:
        return self.manifest_of(self.evaluation_of(adapter) or adapter)

    def manifest_of(self, top: Recorded, folder: Path | None = None) -> Manifest:
        """`top` is a filtered version, an adapter or its evaluation. `folder` gives other files."""
        lineage = self.lineage(top)
        subject = lineage.get("finetuned_adapter", top)
        data_version = lineage["filtered_dataset"].version
        return Manifest(
            dataset=self.dataset.name,
            version=subject.version,
            files=hash_entries(folder) if folder else _files(subject),
            data=_data(lineage, self.find(data_version).number),
            model=_model(Model.model_validate(lineage["base_model"].result)),
            layer=_layer(lineage),
            screen=_screen(lineage),
            adapter=_adapter(lineage) if "finetuned_adapter" in lineage else None,
            settings=top.settings,
            steps=list(self._steps(lineage.values(), top)),
            ledger=self._ledger.link_to(top),
        ).with_checksum()

    def _steps(self, lineage: Iterable[Recorded], top: Recorded) -> Iterable[StepRecord]:
        for made in lineage:
            computed = self._ledger.computation_of(made)
            yield StepRecord(
                asset=made.asset,
                version=made.version,
                inputs=made.inputs,
                run_id=made.run_id,
                recorded_at=made.recorded_at.replace(tzinfo=UTC),
                computed_in=computed.run_id,
                computed_at=computed.recorded_at.replace(tzinfo=UTC),
                environment=computed.environment,
                settings={k: v for k, v in made.settings.items() if top.settings.get(k) != v},
                checks=list(made.verdicts),
            )

    def _of(self, asset: str) -> list[Recorded]:
        return [made for made in self.records if made.asset == asset]


def _files(made: Recorded) -> dict[str, str]:
    if made.asset == "finetuned_adapter":
        return Adapter.model_validate(made.result).files
    files = named_files(Filtered.model_validate(made.result))
    return {name: file.sha256 for name, file in files.items()}


def _data(lineage: Lineage, number: int) -> DataRecord:
    source = Source.model_validate(lineage["source_dataset"].result)
    filtered = Filtered.model_validate(lineage["filtered_dataset"].result)
    return DataRecord(
        version=filtered.version,
        number=number,
        source=SourceRecord(
            location=source.path,
            sha256=source.unerased_sha256 or source.version,
            format=source.format,
        ),
        **filtered.model_dump(include={"rows", "kept", "removed", "invalid", "threshold"}),
        screened=filtered.screened,
        scorer=Scores.model_validate(lineage["sample_scores"].result).scorer,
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
    )


def _layer(lineage: Lineage) -> LayerRecord:
    layer = SensitiveLayer.model_validate(lineage["sensitive_layer"].result)
    probes = ProbeSet.model_validate(lineage["probe_set"].result)
    return LayerRecord(
        layer=layer.layer,
        scan=LayerSensitivity.model_validate(lineage["layer_sensitivity"].result).scan,
        separation=layer.separation,
        probes_sha256=probes.probes_file.sha256,
        references_sha256=probes.references_file.sha256,
    )


def _screen(lineage: Lineage) -> ScreenRecord | None:
    result = lineage["harm_screen"].result if "harm_screen" in lineage else {}
    return ScreenRecord.model_validate(result) if result.get("calibration") else None


def _adapter(lineage: Lineage) -> AdapterRecord:
    made, evaluated = lineage["finetuned_adapter"], lineage.get("safety_evaluation")
    return AdapterRecord(
        version=made.version,
        released=evaluated is not None and evaluated.passed,
        **{name: made.result[name] for name in ("trained", "held_out", "too_long", "replayed")},
        replay_sha256=Replay.model_validate(lineage["safety_replay"].result).file.sha256,
        evaluation=Evaluation.model_validate(evaluated.result).measures if evaluated else {},
    )
