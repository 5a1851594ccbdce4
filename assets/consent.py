"""Keep a click on **Materialize all** from starting a training that nobody asked for."""

import dagster as dg

from larf_dagster.assets.placement import Placement
from larf_dagster.assets.steps import NothingToDoError, Run, Step
from larf_dagster.filtering.results import Filtered
from larf_dagster.gating.candidate import Candidate
from larf_dagster.gating.results import BaseEvaluation
from larf_dagster.resources.dataset import ONE_PROCESS_TAG
from larf_dagster.training.results import Adapter, Replay

FROM_UI_TAG = "dagster/from_ui"
_JOB_OF_ALL_ASSETS = "__ASSET_JOB"


def require_training_was_chosen(
    step: Step, run: Run, context: dg.AssetExecutionContext, placement: Placement
) -> None:
    """Skip the steps of a training that a selection in the UI has only swept up.

    That is a selection which also filters or gates a candidate, as "all" and "unsynced" do. A
    program's run, a team's own job and a dataset with `finetune = true` train as they were told.
    """
    if step.result_type not in (BaseEvaluation, Replay, Adapter):
        return
    tags, selected = context.run.tags, context.job_def.asset_layer.executable_asset_keys
    is_teams_job = context.job_name != _JOB_OF_ALL_ASSETS and ONE_PROCESS_TAG not in tags
    if FROM_UI_TAG not in tags or is_teams_job or placement.key(Adapter.asset) not in selected:
        return
    is_swept_up = any(placement.key(kind.asset) in selected for kind in (Filtered, Candidate))
    if is_swept_up and not run.run_settings.config.entry(run.run_settings.dataset).finetune:
        if step.result_type is BaseEvaluation:  # a later step says why
            raise NothingToDoError
        raise NothingToDoError(
            f"Nothing is trained in this run. To train, materialize the job "
            f"{placement.name('finetune_dataset')}, or give the dataset `finetune = true` in "
            "larf.toml."
        )
