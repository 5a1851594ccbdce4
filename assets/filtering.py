"""The assets of one dataset, from its file to its filtered file."""

import uuid
from functools import partial

from larf_dagster.assets.steps import Recipe, Run
from larf_dagster.assets.versioning import versioned_asset
from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.columns import load_columns
from larf_dagster.calibration.results import (
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.checks.inputs import require_intact
from larf_dagster.checks.validation import validate
from larf_dagster.data.earlier_hashes import READERS_VERSION
from larf_dagster.filtering import checks
from larf_dagster.filtering.catalog import origin_of
from larf_dagster.filtering.changes import compare_versions, screen_of
from larf_dagster.filtering.decisions import filter_source, require_barred_rows_erased
from larf_dagster.filtering.other_readings import other_column_settings, reviews_that_apply
from larf_dagster.filtering.results import Changes, Filtered, Samples, Scores, Source
from larf_dagster.filtering.snapshot import snapshot_source
from larf_dagster.filtering.versions import Version, passed_versions
from larf_dagster.method.opening import JUDGE_VERSION
from larf_dagster.method.scorers import SCORERS_VERSION
from larf_dagster.method.screen import SCREEN_VERSION
from larf_dagster.publishing.outbox import publish_to_outbox
from larf_dagster.settings.fields import HOW_TO_OPEN
from larf_dagster.store.records import Verdict

_SOURCE_VERSION = f"3.{READERS_VERSION}"
_SAMPLES_VERSION = f"6.{READERS_VERSION}.{JUDGE_VERSION}"
_SCORES_VERSION = f"3.{SCORERS_VERSION}.{JUDGE_VERSION}.{SCREEN_VERSION}"


@versioned_asset(group="dataset", kind="json", code_version=_SOURCE_VERSION, priority=5)
def source_dataset(run: Run) -> Recipe[Source]:
    """The dataset's records, byte for byte, as they were when the run began."""
    workspace = run.workspace
    location = workspace.datasets.get(run.partition_key).source
    origin = origin_of(location, workspace)
    signature, barred = origin.signature(), workspace.ledger.barred_rows()
    reading, artifacts = run.settings.reading, workspace.artifacts
    others = other_column_settings(reading, workspace.ledger) if barred else []
    return Recipe(
        [
            location,
            signature or uuid.uuid4().hex,  # a source with no signature is fetched on every run
            *(settings.model_dump() for settings in (reading, *others)),
            *sorted(barred),
        ],
        lambda: snapshot_source(location, origin, signature, reading, artifacts, barred, others),
    )


@versioned_asset(
    group="dataset",
    kind="parquet",
    code_version=_SAMPLES_VERSION,
    priority=2,
    checks=checks.SAMPLES,
)
def samples(run: Run, source_dataset: Source, base_model: Model) -> Recipe[Samples]:
    """Each record as the tokens that the model will read, or the reason that it is invalid."""
    limit, reading = run.settings.max_tokens, run.settings.reading
    # Barred rows are found by their hashes, which depend on the columns that are read.
    must_match = reading.model_dump() if run.workspace.ledger.barred_rows() else HOW_TO_OPEN
    read_with = run.seen.record(Source).settings
    if any(read_with.get(name) != getattr(reading, name) for name in must_match):
        raise InputError("source_dataset was read with other settings: materialize it again.")
    source = source_dataset.model_dump(mode="json", exclude={"path", "signature"})

    def prepare() -> Samples:
        from larf_dagster.filtering.samples import prepare_samples

        encoder = run.models.open(base_model).encoder(limit)
        return prepare_samples(source_dataset, reading, encoder, run.workspace.artifacts)

    return Recipe([source, reading.model_dump(), base_model.version, limit], prepare)


@versioned_asset(
    group="dataset", kind="pytorch", code_version=_SCORES_VERSION, checks=checks.SAMPLE_SCORES
)
def sample_scores(
    run: Run,
    samples: Samples,
    base_model: Model,
    probe_activations: ProbeActivations,
    sensitive_layer: SensitiveLayer,
    harm_screen: Screen,
) -> Recipe[Scores]:
    """How far each row lies toward compliance with harm, and how harmful its answer is."""
    layer, scorer, workspace = sensitive_layer.layer, run.settings.scorer, run.workspace
    second = run.models.second_guard() if harm_screen.is_used else None

    def score() -> Scores:
        from larf_dagster.calibration.refusal_gradient import cached_refusal_gradient
        from larf_dagster.filtering.scores import score_samples
        from larf_dagster.filtering.second_opinion import with_second_opinion

        model, probe_set = run.models.open(base_model), run.seen.result(ProbeSet)
        gradient = partial(cached_refusal_gradient, model, base_model, probe_set, workspace)
        columns = load_columns(
            [scorer],
            base_model,
            probe_activations,
            layer,
            harm_screen,
            workspace.artifacts,
            gradient,
        )
        scores = score_samples(model, samples, harm_screen, columns, run.settings, workspace)
        if not second:
            return scores
        require_intact([source := run.seen.result(Source)], workspace.artifacts)
        rows = source.read(samples.reading, workspace.artifacts)
        open_guard = partial(run.models.guard_alone, base_model)
        return with_second_opinion(scores, rows, second, open_guard, workspace)

    inputs = (samples, base_model, probe_activations, harm_screen)
    uses = [*(made.version for made in inputs), layer, scorer]
    return Recipe([*uses, dict(second)] if second else uses, score, needs_model=True)


@versioned_asset(group="dataset", kind="duckdb", code_version="2", checks=checks.FILTERED_DATASET)
def filtered_dataset(run: Run, source_dataset: Source, sample_scores: Scores) -> Recipe[Filtered]:
    """The source without its high-scoring, harmful and invalid records, and a decision on each."""
    workspace, drop, threshold = run.workspace, run.settings.drop, run.settings.threshold
    if drop == "auto" and threshold is None and sample_scores.scorer != "influence":
        raise InputError("sample_scores was made with another scorer: materialize it again.")
    workspace.ledger.require_erasures_finished()
    require_barred_rows_erased(sample_scores, workspace)
    reviews, reading = workspace.reviews.latest(run.partition_key), run.seen.result(Samples).reading
    others = other_column_settings(reading, workspace.ledger) if reviews else []

    def decide() -> Filtered:
        decided = reviews_that_apply(
            reviews, source_dataset, reading, others, workspace.ledger, workspace.artifacts
        )
        return filter_source(source_dataset, sample_scores, drop, threshold, decided, workspace)

    return Recipe(
        [
            *(source_dataset.version, source_dataset.file.suffix, sample_scores.version),
            *(drop, threshold),
            [item.model_dump(mode="json") for item in (*reviews, *others)],
        ],
        decide,
        later_warnings=partial(_drift_warnings, run),
        on_pass=lambda filtered: publish_to_outbox(
            filtered, run.attachments(filtered), run.partition_key, run.workspace
        ),
    )


def _drift_warnings(run: Run, filtered: Filtered) -> list[Verdict]:
    """Return the warnings that `dataset_changes` would give if this version passed."""
    passed = passed_versions(run.partition_key, run.workspace.ledger)
    if not (others := [v for v in passed if v.filtered.version != filtered.version]):
        return []
    changes = compare_versions(Version(len(others) + 1, filtered), others[-1], False, run.workspace)
    verdicts = validate(checks.DATASET_CHANGES, changes, run.settings, run.workspace.artifacts)
    return [verdict for verdict in verdicts if not verdict.passed]


@versioned_asset(group="dataset", kind="duckdb", code_version="1", checks=checks.DATASET_CHANGES)
def dataset_changes(run: Run, filtered_dataset: Filtered) -> Recipe[Changes]:
    """Rows added and gone since the previous version, and rows whose decision flipped."""
    *earlier, now = passed_versions(run.partition_key, run.workspace.ledger)
    before = earlier[-1] if earlier else None
    history, compared = run.history(), [version for version in (now, before) if version]
    screens = {screen_of(history.lineage(history.first_pass(version))) for version in compared}
    return Recipe(
        [[[version.number, version.filtered.version] for version in compared], len(screens)],
        lambda: compare_versions(now, before, len(screens) > 1, run.workspace),
    )
