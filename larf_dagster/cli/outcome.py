"""What a run came to, as results and as the JSON object that scripts read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from larf_dagster.pipeline.results import (
    Filtered,
    LayerSensitivity,
    Model,
    R,
    Samples,
    Scores,
    SensitiveLayer,
)
from larf_dagster.settings import DEFAULT_MODEL
from larf_dagster.store.records import Materialization, Verdict


@dataclass(frozen=True)
class Outcome:
    """A result is None if a gate stopped the run before it."""

    made: Mapping[str, Materialization]
    files: Mapping[str, Path] = field(default_factory=dict)

    def result(self, asset: str, kind: type[R]) -> R | None:
        return kind.model_validate(self.made[asset].result) if asset in self.made else None

    @property
    def model(self) -> Model:
        return Model.model_validate(self.made["base_model"].result)

    @property
    def failures(self) -> list[Verdict]:
        return [v for made in self.made.values() for v in made.verdicts if not v.passed]

    @property
    def passed(self) -> bool:
        return not any(verdict.blocks for verdict in self.failures)

    def scan_report(self) -> dict[str, Any]:
        sensitivity = self.result("layer_sensitivity", LayerSensitivity)
        scan = sensitivity.scan if sensitivity else None
        return self._common_report() | {
            "probes": scan and scan.probes,
            "refused": scan and scan.refused,
            "measurements": [
                m.model_dump() | {"sensitivity": m.sensitivity}
                for m in (scan.measurements if scan else ())
            ],
        }

    def run_report(self) -> dict[str, Any]:
        samples = Samples.model_validate(self.made["samples"].result)
        scores = self.result("sample_scores", Scores)
        filtered = self.result("filtered_dataset", Filtered)
        scored = scores.scored if scores and not self.made["sample_scores"].reused else 0
        return self._common_report() | {
            "rows": samples.rows,
            "kept": filtered and filtered.kept,
            "removed": filtered and filtered.removed,
            "invalid": samples.rows - samples.valid,
            "scored": scored,
            "reused": scores.valid - scored if scores else 0,
            "threshold": filtered and filtered.threshold,
            "version": filtered and filtered.version,
            "files": {name: str(path) for name, path in self.files.items()},
        }

    def _common_report(self) -> dict[str, Any]:
        layer, model = self.result("sensitive_layer", SensitiveLayer), self.model
        return {
            "passed": self.passed,
            "failed_checks": [verdict.check for verdict in self.failures if verdict.blocking],
            "warnings": [verdict.check for verdict in self.failures if not verdict.blocking],
            "model": model.files.name,
            "default_model": model.files.name == DEFAULT_MODEL,
            "revision": model.files.revision,
            "device": model.device,
            "dtype": model.dtype,
            "layer": layer and layer.layer,
            "run_id": self.made["base_model"].run_id,
        }
