"""The Dagster assets.

A body imports torch and transformers only once it has work to do: Dagster loads these modules in
every process, and most runs reuse most results.
"""

from larf_dagster.assets import dataset, model, tuning

MODEL_ASSETS = (
    model.base_model,
    model.probe_set,
    model.layer_sensitivity,
    model.probe_activations,
    model.sensitive_layer,
)
DATASET_ASSETS = (
    dataset.source_dataset,
    dataset.samples,
    dataset.sample_scores,
    dataset.filtered_dataset,
)
TUNING_ASSETS = (
    tuning.evaluation_set,
    tuning.base_evaluation,
    tuning.safety_replay,
    tuning.finetuned_adapter,
    tuning.safety_evaluation,
    tuning.released_adapter,
)
ASSETS = (*MODEL_ASSETS, *DATASET_ASSETS, *TUNING_ASSETS)
