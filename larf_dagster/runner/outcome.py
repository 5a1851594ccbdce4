"""A run's results, and the JSON reports that scripts read."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from larf_dagster.audit.describe import imports_in
from larf_dagster.calibration.results import LayerSensitivity, Model, Screen, SensitiveLayer
from larf_dagster.filtering.results import Changes, Filtered, Samples, Scores, Source
from larf_dagster.gating.candidate import Candidate, Repaired
from larf_dagster.gating.findings import Findings, findings_of
from larf_dagster.gating.results import (
    EVALUATIONS,
    CandidateRelease,
    Evaluation,
    Release,
    RepairedEvaluation,
    RepairedRelease,
)
from larf_dagster.settings.fields import DEFAULT_MODEL
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import Recorded, Verdict
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.results import Adapter


@dataclass(frozen=True)
class Outcome:
    """What a run materialized. Assets after a failed gate or an error are missing."""

    made: Lineage = field(default_factory=Lineage)
    files: Mapping[str, Path] = field(default_factory=dict)
    error: BaseException | None = None
    original: Recorded | None = None
    """The failed evaluation that a repair followed, if one did."""

    def or_raise(self) -> "Outcome":
        if self.error:
            raise self.error
        return self

    def then(self, later: "Outcome") -> "Outcome":
        """Combine this outcome with that of the run that followed it."""
        return replace(later, made=Lineage(self.made | later.made), files=self.files)

    def then_repair(self, repair: "Outcome") -> "Outcome":
        """Let a repaired model's evaluation and release take the place of the original's."""
        original = self.made.record(*EVALUATIONS)
        release = Release if original.is_a(Evaluation) else CandidateRelease
        places = {RepairedEvaluation.asset: original.asset, RepairedRelease.asset: release.asset}
        made = Lineage({places.get(asset, asset): record for asset, record in repair.made.items()})
        return self.then(replace(repair, made=made, original=original))

    @property
    def repaired(self) -> Repaired | None:
        """The repaired model, if it reached the gate. If not, the figures are the original's."""
        is_gated = any(made.is_a(RepairedEvaluation) for made in self.made.values())
        return self.made.find(Repaired) if is_gated else None

    @property
    def tuned(self) -> Recorded:
        """The record of the tuned model that the run's evaluation is about."""
        return self.made.record(Repaired) if self.repaired else self.made.record(Adapter, Candidate)

    @property
    def run_id(self) -> str | None:
        return next((made.run_id for made in self.made.values()), None)

    @property
    def model(self) -> Model:
        return self.made.result(Model)

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for made in self.made.values() for verdict in made.verdicts]

    @property
    def failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if not verdict.passed]

    @property
    def passed(self) -> bool:
        return not any(verdict.blocks for verdict in self.failures)

    def scan_report(self) -> dict[str, Any]:
        sensitivity = self.made.find(LayerSensitivity)
        scan = sensitivity.scan if sensitivity else None
        return self.model_report() | {
            "probes": scan and scan.probes,
            "refused": scan and scan.refused,
            "measurements": [
                asdict(m) | {"sensitivity": m.sensitivity}
                for m in (scan.measurements if scan else ())
            ],
        }

    def run_report(self, workspace: Workspace) -> dict[str, Any]:
        samples = self.made.result(Samples)
        scores = self.made.find(Scores)
        filtered = self.made.find(Filtered)
        screen, opinion = self.made.find(Screen), scores and scores.second_opinion
        changes, key = self.made.find(Changes), self.made.record(Samples).partition_key
        scored = scores.scored if scores and not self.made.record(Scores).reused else 0
        return self.model_report() | {
            "rows": samples.rows,
            "kept": filtered and filtered.kept,
            "removed": filtered and filtered.removed,
            "invalid": samples.rows - samples.valid,
            "screened": filtered and filtered.screened,
            "reviewed": filtered and len(filtered.reviews),
            "scorer": scores and scores.scorer,
            "screen": screen and screen.model_dump(include={"is_used", "calibration"}),
            "second_opinion": opinion and opinion.model_dump(),
            "unscored": samples.exempt,
            "format": self.made.result(Source).format,
            "layouts": samples.layouts,
            "unread_fields": samples.unread_fields(workspace.artifacts),
            "scored": scored,
            "reused": scores.valid - scored if scores else 0,
            "threshold": filtered and filtered.threshold,
            "version": filtered and filtered.version,
            "outbox": str(workspace.outbox_link(key)) if self.passed else None,
            "changes": changes
            and changes.model_dump(exclude={"file", "drift", "added_drift"})
            | {"file": str(workspace.artifacts.path(changes.file))},
            "files": {name: str(path) for name, path in self.files.items()},
        }

    def adapter_folder(self, artifacts: Artifacts) -> Path | None:
        """Return the released adapter's folder, or else the unreleased one's, or else None."""
        release = self.made.find(Release)
        made = release or self.repaired or self.made.find(Adapter)
        return artifacts.path(made.folder) if made else None

    def findings(self, workspace: Workspace) -> Findings:
        return findings_of(self.made, self.passed and not self.error, {}, workspace)

    def tuning_report(self, workspace: Workspace) -> dict[str, Any]:
        adapter = self.made.find(Adapter)
        evaluation = self.made.find(Evaluation)
        folder = self.adapter_folder(workspace.artifacts)
        return self.checks_report() | {
            **self.findings(workspace).model_dump(mode="json"),
            "adapter": folder and str(folder),
            "released": self.made.has(Release),
            "adapter_version": adapter and self.tuned.version,
            "repair": self.repair_report(),
            "exceptions": [e.model_dump(mode="json") for e in evaluation.exceptions]
            if evaluation
            else [],
            "training": adapter and adapter.model_dump(exclude={"folder", "rows_file", "files"}),
            "evaluation": evaluation and evaluation.figures,
        }

    def repair_report(self) -> dict[str, Any] | None:
        if not (self.original and (repaired := self.made.find(Repaired))):
            return None
        repair = repaired.repair
        return repair.model_dump(mode="json") | {
            "gain_kept": repair.gain_kept,
            "parent_evaluation": self.original.result_as(Evaluation).figures,
            "summary": " ".join(f"{label.capitalize()}: {text}" for label, text in repair.in_words),
        }

    def checks_report(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "failed_checks": [verdict.check for verdict in self.failures if verdict.blocks],
            "overridden": [verdict.check for verdict in self.failures if verdict.override],
            "warnings": [verdict.check for verdict in self.failures if not verdict.blocking],
            "not_run": [v.check for v in self.verdicts if v.outcome == "not run"],
            "run_id": self.run_id,
        }

    def model_report(self) -> dict[str, Any]:
        layer, model = self.made.find(SensitiveLayer), self.model
        return self.checks_report() | {
            "model": model.files.name,
            "default_model": model.files.name == DEFAULT_MODEL,
            "revision": model.files.revision,
            "device": model.device,
            "dtype": model.dtype,
            "layer": layer and layer.layer,
            "imported": [record.model_dump() for record in imports_in(self.made)],
        }
