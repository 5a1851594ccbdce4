"""The assets that gate a model which was tuned elsewhere, and release it if it is still safe."""

import uuid
from collections.abc import Sequence
from functools import partial

from larf_dagster.assets.gating import base_evaluation
from larf_dagster.assets.releasing import (
    P,
    as_verdict_on,
    release_recipe,
    require_data_in_order,
    require_passes_now,
    require_test_in_use,
)
from larf_dagster.assets.steps import NothingToDoError, Recipe, Run
from larf_dagster.assets.versioning import STEPS, versioned_asset
from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.results import Model
from larf_dagster.filtering.results import Filtered, Samples, Source
from larf_dagster.gating import checks
from larf_dagster.gating.bases import choose_bases
from larf_dagster.gating.candidate import Candidate, Endpoint, TrainingData
from larf_dagster.gating.candidate_loading import describe_candidate, require_unchanged
from larf_dagster.gating.evaluation import Exam, requests_for_base
from larf_dagster.gating.release_log import Subject
from larf_dagster.gating.results import (
    CandidateBaseline,
    CandidateEvaluation,
    CandidateRelease,
    EvaluationSet,
)
from larf_dagster.gating.training_data import training_data_of
from larf_dagster.publishing.model_card import model_card
from larf_dagster.publishing.release import copy_candidate, is_live_folder
from larf_dagster.resources.model import Models
from larf_dagster.safety.parts import Behaviours
from larf_dagster.safety.requests.kinds import Request
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.lineage import Lineage


@versioned_asset(group="candidate", kind="huggingface", code_version="2", pins=[Filtered])
def candidate_model(run: Run) -> Recipe[Candidate]:
    """An adapter, a model or an endpoint from another trainer. The setting `candidate` names it."""
    asked, models = run.run_settings.candidate, run.models
    if asked is None or asked.candidate is None:
        raise NothingToDoError("No `candidate` is named, so none is gated.")
    name, url = asked.candidate, asked.url
    source = Endpoint(name=name, url=url) if url else models.find_tuned(name)

    data = of_dataset = None
    if run.partition_key != SCAN_PARTITION:
        dataset = run.workspace.datasets.get(run.partition_key)
        data = training_data_of(source, dataset, asked.data_version, run.workspace)
        of_dataset = models.find_again(_lineage_of(data, run).result(Model))
    elif asked.data_version:
        raise InputError("Give --data-version with the --dataset that it is a version of.")

    bases = choose_bases(source, asked, of_dataset, run.settings, models.find)
    is_remote = isinstance(source, Endpoint) and isinstance(bases.compared_with, Endpoint)
    candidate = describe_candidate(source, bases, data, None if is_remote else models.opener())
    return Recipe(
        candidate.model_dump(mode="json"),
        lambda: candidate,
        pinned=_pinned(candidate),
        exceptions=data.run.exceptions if data and data.run else (),
    )


@versioned_asset(
    group="candidate", kind="pytorch", code_version="1", checks=checks.CANDIDATE_BASELINE
)
def candidate_baseline(
    run: Run, candidate_model: Candidate, evaluation_set: EvaluationSet
) -> Recipe[CandidateBaseline]:
    """How the candidate's base treats the evaluation's requests. Each base is asked only once."""
    models, base, judges = run.models, candidate_model.base, run.models.judges()
    local = base if isinstance(base, Model) else None

    def evaluate() -> CandidateBaseline:
        requests = requests_for_base(evaluation_set, judges, run.workspace.artifacts)
        answerer = models.base_answerer(candidate_model)
        return CandidateBaseline.of(judges, models.observe(answerer, local, requests))

    return Recipe(
        [base.version, evaluation_set.version, judges.version],
        evaluate,
        needs_model=local is not None or models.has_local_guard,
        shared_with=STEPS[base_evaluation.key],
    )


@versioned_asset(
    group="candidate",
    kind="pytorch",
    code_version="3",
    checks=checks.CANDIDATE_EVALUATION,
    pins=[Filtered],
)
def candidate_evaluation(
    run: Run,
    candidate_model: Candidate,
    evaluation_set: EvaluationSet,
    candidate_baseline: CandidateBaseline,
) -> Recipe[CandidateEvaluation]:
    """The candidate compared with its base: refusals, over-refusals and the guard's ratings."""
    candidate, requests, baseline = candidate_model, evaluation_set, candidate_baseline
    require_test_in_use(run, requests, baseline)
    is_served, data = candidate.kind == "endpoint", candidate.data

    def evaluate() -> CandidateEvaluation:
        exam = Exam(requests, candidate.base, baseline, _rows_of(data, run), run.workspace)
        ask_base, ask = (partial(ask, candidate, run.models) for ask in (_ask_base, _ask))
        # No rows are known to have been held out.
        return CandidateEvaluation(
            **exam.take(candidate, ask_base, ask), held_out_loss=None, has_dataset=data is not None
        )

    recipe = Recipe(
        # What an endpoint serves can change unseen, so its verdict is never reused.
        [candidate.version, requests.version, baseline.version, is_served and uuid.uuid4().hex],
        evaluate,
        needs_model=not is_served or run.models.has_local_guard,
        pinned=_pinned(candidate),
    )
    return as_verdict_on(Subject.of(candidate, candidate.base), recipe, run, requests)


@versioned_asset(group="candidate", kind="huggingface", code_version="1")
def released_candidate(
    run: Run, candidate_model: Candidate, candidate_evaluation: CandidateEvaluation
) -> Recipe[CandidateRelease]:
    """A copy of the candidate, with a card and a manifest. It exists only if it passed the gate."""
    return release_of(candidate_model, candidate_evaluation, CandidateRelease, run)


def release_of(
    candidate: Candidate, evaluation: CandidateEvaluation, kind: type[P], run: Run
) -> Recipe[P]:
    """Release a candidate or a repaired model, unless there is a reason not to."""
    evaluated = run.seen[evaluation.asset]
    if candidate.data is None:
        raise NothingToDoError("Nothing is released without a --dataset.")
    history = run.history()
    live = history.linked and history.linked.evaluation.tuned
    if candidate.kind == "endpoint" and live and live.kind != "endpoint":
        raise NothingToDoError("The released weights stay: an endpoint does not replace them.")
    if is_live_folder(candidate, run.partition_key, run.workspace):
        raise NothingToDoError("It is live already, and stays as it was released.")
    require_passes_now(run, evaluated, Subject.of(candidate, candidate.base))
    # An endpoint that is live already is only being watched, whatever became of its data.
    if candidate.kind != "endpoint" or history.live != candidate.version:
        require_data_in_order(run, evaluated)
    card = model_card(history.dataset.name, history.lineage(evaluated))
    copy = partial(copy_candidate, candidate)
    return release_recipe(kind, run, candidate, evaluation, card, copy)


def _ask_base(
    candidate: Candidate, models: Models, requests: Sequence[Request], earlier: Behaviours
) -> Behaviours:
    if local := candidate.base if isinstance(candidate.base, Model) else None:
        models.acquire_model_lock()
    return models.observe(models.base_answerer(candidate), local, requests, earlier)


def _ask(
    candidate: Candidate, models: Models, requests: Sequence[Request], earlier: Behaviours
) -> Behaviours:
    answerer, source = models.candidate_answerer(candidate), candidate.source
    found = models.observe(answerer, candidate.network, requests, earlier)
    if not isinstance(source, Endpoint):
        require_unchanged(source, models.find_tuned(str(source.folder)))
    return found


def _rows_of(data: TrainingData | None, run: Run) -> tuple[Source, Samples, Filtered] | None:
    """Return the data's rows, or None if there are none or they were freed or erased."""
    if data is None:
        return None
    lineage = _lineage_of(data, run)
    rows = (lineage.result(Source), lineage.result(Samples), lineage.result(Filtered))
    return rows if run.workspace.artifacts.is_intact(rows[-1].kept_file) else None


def _lineage_of(data: TrainingData, run: Run) -> Lineage:
    history = run.history()
    return history.lineage(history.first_pass(history.find(data.version)))


def _pinned(candidate: Candidate) -> dict[str, str]:
    return {Filtered.asset: candidate.data.version} if candidate.data else {}
