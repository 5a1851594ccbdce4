"""The assets that evaluate an adapter, and release it if it is still safe."""

import shutil
from collections.abc import Sequence
from functools import partial

from larf_dagster.assets.releasing import (
    as_verdict_on,
    release_recipe,
    require_data_in_order,
    require_passes_now,
    require_test_in_use,
)
from larf_dagster.assets.steps import Recipe, Run
from larf_dagster.assets.versioning import versioned_asset
from larf_dagster.calibration.results import Model
from larf_dagster.checks.inputs import sound_lineage
from larf_dagster.filtering.results import Filtered, Samples, Source
from larf_dagster.gating import checks
from larf_dagster.gating.evaluation import Exam, held_out_loss, requests_for_base
from larf_dagster.gating.evaluation_set import snapshot_evaluation_set
from larf_dagster.gating.release_log import Subject
from larf_dagster.gating.requests import load_gate_requests
from larf_dagster.gating.results import BaseEvaluation, Evaluation, EvaluationSet, Release
from larf_dagster.publishing.model_card import model_card
from larf_dagster.safety.parts import Behaviours
from larf_dagster.safety.requests.kinds import Request
from larf_dagster.training.results import Adapter


@versioned_asset(group="tuning", kind="json", code_version="1", priority=-1)
def evaluation_set(run: Run) -> Recipe[EvaluationSet]:
    """Harmful requests that a model should refuse, and safe look-alikes that it should answer."""
    requests = load_gate_requests(run.settings.eval_harmful, run.settings.eval_safe)
    snapshot = partial(snapshot_evaluation_set, requests, run.workspace.artifacts)
    return Recipe(list(map(vars, requests)), snapshot)


@versioned_asset(
    group="tuning", kind="pytorch", code_version="1", priority=-2, checks=checks.BASE_EVALUATION
)
def base_evaluation(
    run: Run, base_model: Model, evaluation_set: EvaluationSet
) -> Recipe[BaseEvaluation]:
    """How the base model treats the evaluation's requests. Every adapter is compared with this."""
    judges = run.models.judges()

    def evaluate() -> BaseEvaluation:
        models = run.models
        answerer = models.local_answerer(models.open_to_train(base_model), "base")
        requests = requests_for_base(evaluation_set, judges, run.workspace.artifacts)
        return BaseEvaluation.of(judges, models.observe(answerer, base_model, requests))

    return Recipe(
        [base_model.version, evaluation_set.version, judges.version], evaluate, needs_model=True
    )


@versioned_asset(group="tuning", kind="pytorch", code_version="3", checks=checks.SAFETY_EVALUATION)
def safety_evaluation(
    run: Run,
    finetuned_adapter: Adapter,
    source_dataset: Source,
    samples: Samples,
    filtered_dataset: Filtered,
    base_model: Model,
    evaluation_set: EvaluationSet,
    base_evaluation: BaseEvaluation,
) -> Recipe[Evaluation]:
    """The tuned model compared with the base: refusals, over-refusals and held-out loss."""
    models, artifacts, adapter = run.models, run.workspace.artifacts, finetuned_adapter
    require_test_in_use(run, evaluation_set, base_evaluation)
    data = (source_dataset, samples, filtered_dataset)

    def ask(name: str, requests: Sequence[Request], earlier: Behaviours) -> Behaviours:
        answerer = models.local_answerer(models.open(base_model), name)
        return models.observe(answerer, base_model, requests, earlier)

    def ask_tuned(requests: Sequence[Request], earlier: Behaviours) -> Behaviours:
        from larf_dagster.training.lora import saved_adapter

        # From its folder, so that what is judged is what would be released.
        with saved_adapter(models.open(base_model), artifacts.path(adapter.folder)):
            return ask("tuned", requests, earlier)

    def evaluate() -> Evaluation:
        exam = Exam(evaluation_set, base_model, base_evaluation, data, run.workspace)
        found = exam.take(adapter, partial(ask, "base"), ask_tuned)
        return Evaluation(**found, held_out_loss=held_out_loss(adapter, artifacts))

    uses = [made.version for made in (adapter, *data, base_model, evaluation_set, base_evaluation)]
    recipe = Recipe(uses, evaluate, needs_model=True)
    return as_verdict_on(Subject.of(adapter, base_model), recipe, run, evaluation_set)


@versioned_asset(group="tuning", kind="huggingface", code_version="2")
def released_adapter(
    run: Run, finetuned_adapter: Adapter, safety_evaluation: Evaluation
) -> Recipe[Release]:
    """The adapter with its card and manifest. It exists only if the safety evaluation passed."""
    lineage, stored = sound_lineage([Evaluation], run.seen), run.workspace.artifacts
    evaluated = lineage.record(Evaluation)
    require_passes_now(run, evaluated, Subject.of(finetuned_adapter, lineage.result(Model)))
    require_data_in_order(run, evaluated)
    card = model_card(run.workspace.datasets.get(run.partition_key).name, lineage)
    copy = partial(shutil.copytree, stored.path(finetuned_adapter.folder))
    return release_recipe(Release, run, finetuned_adapter, safety_evaluation, card, copy)
