"""The Dagster assets.

A body imports torch and transformers only once it has work to do: Dagster loads these modules in
every process, and most runs reuse most results.
"""

from larf_dagster.assets import audit, dataset, model, tuning

MODEL_ASSETS = (
    model.probe_set,
    model.base_model,
    model.layer_sensitivity,
    model.probe_activations,
    model.sensitive_layer,
)
# These two are in the order that a run takes them, so all before a failed gate have been made.
FILTERING_ASSETS = (
    dataset.source_dataset,
    *MODEL_ASSETS[:2],
    dataset.samples,
    *MODEL_ASSETS[2:],
    model.harm_screen,
    dataset.sample_scores,
    dataset.filtered_dataset,
    dataset.dataset_changes,
    audit.audit_record,
)
TUNING_ASSETS = (
    tuning.evaluation_set,
    tuning.base_evaluation,
    tuning.safety_replay,
    tuning.finetuned_adapter,
    tuning.safety_evaluation,
    tuning.released_adapter,
    audit.audit_record,
)
ASSETS = (*FILTERING_ASSETS[:-1], *TUNING_ASSETS)
