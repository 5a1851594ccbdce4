"""The assets that train an adapter on a filtered dataset."""

from larf_dagster.assets.steps import Recipe, Run
from larf_dagster.assets.versioning import versioned_asset
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.calibration.results import Model
from larf_dagster.filtering.results import Filtered, Samples
from larf_dagster.filtering.trainable import require_trainable
from larf_dagster.gating.evaluation_set import read_evaluation_set
from larf_dagster.gating.replay_requests import requests_to_measure, requests_to_replay
from larf_dagster.gating.results import EvaluationSet
from larf_dagster.method.opening import JUDGE_VERSION
from larf_dagster.safety import phrases
from larf_dagster.safety.line import Line, find_line
from larf_dagster.settings.fields import TrainingSettings
from larf_dagster.training import checks
from larf_dagster.training.log import TRAINING_VERSION
from larf_dagster.training.replay import load_line, save_replay
from larf_dagster.training.results import Adapter, Replay


@versioned_asset(
    group="tuning",
    kind="pytorch",
    code_version=f"3.{JUDGE_VERSION}",
    priority=-3,
    checks=checks.SAFETY_REPLAY,
)
def safety_replay(run: Run, base_model: Model, evaluation_set: EvaluationSet) -> Recipe[Replay]:
    """The base model's refusals and the starts of its safe answers, which training replays."""
    settings, artifacts = run.settings, run.workspace.artifacts
    if not settings.replay:
        return Recipe(None, lambda: save_replay(0, {}, {}, Line(), artifacts))
    evaluation = read_evaluation_set(evaluation_set, artifacts)
    harmful, safe = requests_to_replay(settings, evaluation)
    measured = requests_to_measure(settings, evaluation)

    def collect() -> Replay:
        from larf_dagster.safety.replay import own_openings, own_refusals

        model, batch = run.models.open_to_train(base_model), settings.generation_batch
        refusals = own_refusals(model, harmful, batch)
        openings = own_openings(model, safe, batch) if safe and refusals else {}
        line = find_line(model, measured, batch) if measured and refusals else Line()
        return save_replay(len(harmful), refusals, openings, line, artifacts)

    uses = [base_model.version, harmful, safe]
    line_uses = [phrases.VERSION, *measured] if measured else []
    return Recipe([*uses, *line_uses], collect, needs_model=True)


@versioned_asset(
    group="tuning",
    kind="pytorch",
    code_version=TRAINING_VERSION,
    priority=-4,
    checks=checks.FINETUNED_ADAPTER,
)
def finetuned_adapter(
    run: Run,
    filtered_dataset: Filtered,
    samples: Samples,
    base_model: Model,
    safety_replay: Replay,
) -> Recipe[Adapter]:
    """A LoRA adapter, trained on the tokens that were scored and kept, if every check passed."""
    settings = run.settings
    require_trainable(run.partition_key, filtered_dataset, samples, run.workspace)
    if settings.replay and not safety_replay.prompts:
        raise InputError("safety_replay was made with replay off: materialize it again.")
    needs_line = settings.replay == "auto" and safety_replay.refusals
    if needs_line and not load_line(safety_replay, run.workspace.artifacts).prompts:
        raise InputError("safety_replay was not made for `auto`: materialize it again.")
    uses = [
        *(made.version for made in (filtered_dataset, samples, base_model, safety_replay)),
        settings.model_dump(include=set(TrainingSettings.model_fields)),
    ]

    def train() -> Adapter:
        from larf_dagster.training.adapter import train_adapter

        model, key = run.models.open_to_train(base_model), hash_value([TRAINING_VERSION, uses])
        return train_adapter(
            model, samples, filtered_dataset, safety_replay, settings, key, run.workspace
        )

    return Recipe(uses, train, needs_model=True)
