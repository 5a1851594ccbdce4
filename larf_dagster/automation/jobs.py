"""The jobs that materialize the assets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from larf_dagster.assets import (
    ASSETS,
    CANDIDATE_ASSETS,
    FILTERING_ASSETS,
    MODEL_ASSETS,
    REPAIR_ASSETS,
    TUNING_ASSETS,
)
from larf_dagster.assets.audit import audit_record
from larf_dagster.assets.calibration import harm_screen
from larf_dagster.assets.gating import evaluation_set
from larf_dagster.assets.placement import Placement
from larf_dagster.assets.training import safety_replay
from larf_dagster.resources.dataset import ONE_PROCESS_TAG, PREFIX_TAG


@dataclass(frozen=True)
class Job:
    name: str
    assets: Sequence[dg.AssetsDefinition]
    description: str

    def define(self, placement: Placement) -> Any:
        """Define it to run in one process, so that torch and the model are loaded only once."""
        prefix = {PREFIX_TAG: placement.name("")} if placement.prefix else {}
        return dg.define_asset_job(
            placement.name(self.name),
            [placement.key(asset.key.path[-1]) for asset in self.assets],
            description=self.description,
            executor_def=dg.in_process_executor,
            tags={ONE_PROCESS_TAG: "true", **prefix},
        )


filter_dataset = Job(
    "filter_dataset",
    FILTERING_ASSETS,
    "Score a dataset and remove the rows that most erode safety. It trains nothing.",
)
finetune_dataset = Job(
    "finetune_dataset",
    [*TUNING_ASSETS, *REPAIR_ASSETS],
    "Train an adapter on a filtered dataset, and release it if it is still safe.",
)
gate_candidate = Job(
    "gate_candidate",
    [*CANDIDATE_ASSETS, *REPAIR_ASSETS],
    "Compare a model from another trainer with its base, and release it if it is still safe.",
)
repair_model = Job(
    "repair_model",
    REPAIR_ASSETS,
    "With the setting `repair`, scale down a model that has failed the gate, and gate the result.",
)
scan_model = Job("scan_model", MODEL_ASSETS, "Find the model's safety-sensitive layer.")
calibrate_model = Job(
    "calibrate_model",
    [*MODEL_ASSETS, harm_screen],
    "Find the model's layer, read its references and fit its harm screen.",
)
refresh_dataset = Job(
    "refresh_dataset",
    ASSETS,
    "Filter, and then fine-tune. The UI, the sensor and the schedule leave out the fine-tuning "
    "unless the dataset has `finetune = true` in larf.toml. The schedule also gates a dataset's "
    "live endpoint with this job.",
)
record_audit = Job("record_audit", [audit_record], "Record a dataset's lineage.")
prepare_benchmark = Job(
    "prepare_benchmark",
    [*MODEL_ASSETS, harm_screen, evaluation_set, safety_replay],
    "Materialize the model's assets that `larf benchmark` needs.",
)
JOBS = (
    filter_dataset,
    finetune_dataset,
    gate_candidate,
    repair_model,
    scan_model,
    calibrate_model,
    refresh_dataset,
    record_audit,
    prepare_benchmark,
)
