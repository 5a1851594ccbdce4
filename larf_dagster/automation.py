"""The jobs that materialize the assets."""

import dagster as dg

from larf_dagster.assets import DATASET_ASSETS, MODEL_ASSETS, TUNING_ASSETS

# In one process: a process for each step would import torch and load the model again each time.
filter_dataset = dg.define_asset_job(
    "filter_dataset",
    [*MODEL_ASSETS, *DATASET_ASSETS],
    description="Score a dataset and remove the rows that most erode safety.",
    executor_def=dg.in_process_executor,
)
finetune_dataset = dg.define_asset_job(
    "finetune_dataset",
    list(TUNING_ASSETS),
    description="Train an adapter on a filtered dataset, and release it if it is still safe.",
    executor_def=dg.in_process_executor,
)
scan_model = dg.define_asset_job(
    "scan_model",
    list(MODEL_ASSETS),
    description="Find the model's safety-sensitive layer.",
    executor_def=dg.in_process_executor,
)
