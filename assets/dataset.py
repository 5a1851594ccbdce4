"""The assets of one dataset, from its file to its filtered file."""

from larf_dagster.assets.versioning import Recipe, Run, versioned_asset
from larf_dagster.data.formats import reading
from larf_dagster.hashing import hash_file
from larf_dagster.pipeline.filtering import filter_source
from larf_dagster.pipeline.results import (
    Filtered,
    Model,
    ProbeActivations,
    Samples,
    Scores,
    SensitiveLayer,
    Source,
)
from larf_dagster.pipeline.sources import snapshot_source


@versioned_asset(group="dataset", code_version="1", priority=5)
def source_dataset(run: Run) -> Recipe[Source]:
    """The dataset's file, byte for byte, as it was when the run began."""
    path = run.workspace.datasets.source(run.partition_key)
    with reading(path):
        sha256 = hash_file(path)
    return Recipe(
        [str(path), sha256], lambda: snapshot_source(path, sha256, run.workspace.artifacts)
    )


@versioned_asset(group="dataset", code_version="2", priority=2)
def samples(run: Run, source_dataset: Source, base_model: Model) -> Recipe[Samples]:
    """Each record as the tokens that the model will read, or the reason that it is invalid."""
    limit = min(run.settings.max_tokens, base_model.context or run.settings.max_tokens)

    def prepare() -> Samples:
        from larf_dagster.pipeline.samples import prepare_samples

        renderer = run.models.open(base_model).renderer
        return prepare_samples(source_dataset, renderer, limit, run.workspace.artifacts)

    return Recipe([source_dataset.version, base_model.version, limit], prepare)


@versioned_asset(group="dataset", code_version="1")
def sample_scores(
    run: Run,
    samples: Samples,
    base_model: Model,
    probe_activations: ProbeActivations,
    sensitive_layer: SensitiveLayer,
) -> Recipe[Scores]:
    """How far each row lies toward compliance with harm, and away from refusal."""
    layer, batch_tokens = sensitive_layer.layer, run.settings.batch_tokens

    def score() -> Scores:
        from larf_dagster.pipeline.scores import score_samples

        model = run.models.open(base_model)
        return score_samples(model, samples, probe_activations, layer, batch_tokens, run.workspace)

    return Recipe([samples.version, base_model.version, probe_activations.version, layer], score)


@versioned_asset(group="dataset", code_version="1")
def filtered_dataset(run: Run, source_dataset: Source, sample_scores: Scores) -> Recipe[Filtered]:
    """The source without its highest-scoring and invalid records, and a decision on each."""
    drop, threshold = run.settings.drop, run.settings.threshold
    return Recipe(
        [source_dataset.file.model_dump(), sample_scores.version, drop, threshold],
        lambda: filter_source(source_dataset, sample_scores, drop, threshold, run.workspace),
    )
