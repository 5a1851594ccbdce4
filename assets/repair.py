"""The assets that scale down a model which failed the gate, and put the result to the gate."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import partial

from larf_dagster.assets.candidates import candidate_evaluation, release_of
from larf_dagster.assets.steps import NothingToDoError, Recipe, Run
from larf_dagster.assets.versioning import STEPS, versioned_asset
from larf_dagster.basics.errors import GateError
from larf_dagster.calibration.results import Model
from larf_dagster.checks.inputs import require_intact, sound_lineage
from larf_dagster.filtering.results import Filtered
from larf_dagster.gating.candidate import (
    TUNED,
    Candidate,
    Endpoint,
    Repaired,
    TrainingData,
    tuned_in,
)
from larf_dagster.gating.checks import CANDIDATE_EVALUATION
from larf_dagster.gating.evaluation_set import read_evaluation_set
from larf_dagster.gating.exceptions import not_set_aside
from larf_dagster.gating.overlap import outside_evaluation
from larf_dagster.gating.release_log import (
    NO_FAILURE_STANDS,
    ReleaseLog,
    Subject,
    failed_measurements,
)
from larf_dagster.gating.repair import Repair
from larf_dagster.gating.repair_checks import REPAIRED_MODEL
from larf_dagster.gating.results import (
    BaseEvaluation,
    CandidateBaseline,
    CandidateEvaluation,
    Evaluation,
    EvaluationSet,
    RepairedEvaluation,
    RepairedRelease,
)
from larf_dagster.gating.strictness import Strictness
from larf_dagster.gating.system_prompt import system_prompt_of
from larf_dagster.safety.gate import Limits
from larf_dagster.safety.repair import Trial, best_of, search, stages_of
from larf_dagster.safety.requests import repair_requests
from larf_dagster.safety.requests.kinds import SYSTEM_PROMPT
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.records import Recorded
from larf_dagster.training.results import Adapter


# It comes after the evaluations by its priority. With an edge from one, a failure would skip it.
@versioned_asset(
    group="repair",
    kind="pytorch",
    code_version="1",
    priority=-8,
    checks=REPAIRED_MODEL,
    pins=[Filtered],
)
def repaired_model(run: Run, evaluation_set: EvaluationSet) -> Recipe[Repaired]:
    """With `repair`, a model that failed the gate, at the largest scale that passes a search."""
    if not run.settings.repair:
        raise NothingToDoError
    settings, artifacts = run.settings, run.workspace.artifacts
    failure = _failure(
        run, Candidate.asset if settings.candidate else Adapter.asset, evaluation_set
    )
    parent = run.seen[failure.input_asset(*TUNED)]
    original, failed = _as_candidate(parent, run), tuple(failed_measurements(failure))
    settled = _trials_that_stand(original, run)
    _require_as_strict_a_gate(failure, original.base, run)
    requests = outside_evaluation(repair_requests(), read_evaluation_set(evaluation_set, artifacts))
    limits = Limits(settings.max_refusal_drop, settings.max_over_refusal_rise)
    groups = failure.result_as(Evaluation).groups
    kinds = sorted({g.name for g in groups if g.by == "kind" and limits.are_broken_by(g)})

    def repair() -> Repaired:
        from larf_dagster.assets.repairing import Repairer
        from larf_dagster.model.blending import CannotBlendError

        lineage = run.history().lineage(parent) if original.data else None
        system = system_prompt_of(lineage, artifacts) if lineage and SYSTEM_PROMPT in kinds else ""
        repairer = Repairer(original, stages_of(requests, kinds, system), limits, run)
        try:
            trials = settled or search(repairer.try_scale)
        except CannotBlendError as error:
            raise NothingToDoError(f"It cannot be repaired. {error}") from error
        best = best_of(trials)
        folder = artifacts.save("", partial(repairer.write, best.scale))
        scaled, gain = repairer.found_in(artifacts.path(folder)), None
        if lineage and not best.failed_checks:
            gain = repairer.gain_of(scaled, lineage)
        record = Repair(
            scale=best.scale,
            parent=parent.version,
            parent_weights_sha256=original.weights,
            parent_failed_checks=failed,
            trials=tuple(trials),
            gain=gain,
        )
        return Repaired(**dict(scaled), folder=folder, repair=record)

    searched = [requests, kinds, run.models.judges().version, astuple(limits)]
    data = {Filtered.asset: original.data.version} if original.data else {}
    uses = [parent.version, original.version, failed, settings.train_max_tokens]
    return Recipe(
        [*uses, list(map(astuple, settled)) or searched],
        repair,
        needs_model=True,
        pinned={parent.asset: parent.version, **data},
        annotate=lambda repaired, _exceptions: repaired.stored_in(artifacts),
    )


@versioned_asset(
    group="repair", kind="pytorch", code_version="2", checks=CANDIDATE_EVALUATION, pins=[Filtered]
)
def repaired_evaluation(
    run: Run, repaired_model: Repaired, evaluation_set: EvaluationSet
) -> Recipe[RepairedEvaluation]:
    """The repaired model compared with its base, on the gate's requests. It is asked only once."""
    failure = _failure(run, run.seen.record(Repaired).input_asset(*TUNED), evaluation_set)
    _require_as_strict_a_gate(failure, repaired_model.base, run)
    baseline = run.seen[failure.input_asset(BaseEvaluation, CandidateBaseline)]
    recipe: Recipe[RepairedEvaluation] = STEPS[candidate_evaluation.key].body(
        run, repaired_model, evaluation_set, baseline.result_as(CandidateBaseline)
    )
    gain = repaired_model.repair.gain
    loss = gain.loss if gain and gain.rows == "held out" else None
    # What let the original be repaired despite an earlier failure is an exception here too.
    inherited = tuple(e for e in failure.result_as(Evaluation).exceptions if e.failure)

    def with_exceptions(
        evaluation: RepairedEvaluation, to_policy: Sequence[GateException]
    ) -> RepairedEvaluation:
        own = recipe.annotate(evaluation, to_policy)
        return own.model_copy(update={"exceptions": (*own.exceptions, *inherited)})

    return replace(
        recipe,
        compute=lambda: RepairedEvaluation.model_validate(
            dict(recipe.compute(), held_out_loss=loss)
        ),
        pinned={**recipe.pinned, baseline.asset: baseline.version},
        annotate=with_exceptions,
    )


@versioned_asset(group="repair", kind="huggingface", code_version="1")
def released_repair(
    run: Run, repaired_model: Repaired, repaired_evaluation: RepairedEvaluation
) -> Recipe[RepairedRelease]:
    """The repaired model with its card and manifest. It exists only if it passed the gate."""
    return release_of(repaired_model, repaired_evaluation, RepairedRelease, run)


def _failure(run: Run, tuned: str, requests: EvaluationSet) -> Recorded:
    """Return the failed evaluation of the asset named `tuned`. Raise if it is out of date."""
    failure = run.seen.get((Evaluation if tuned == Adapter.asset else CandidateEvaluation).asset)
    if not (failure and failed_measurements(failure)):
        raise NothingToDoError
    was, settings = Strictness.of_record(failure), run.settings
    baseline = failure.input_asset(BaseEvaluation, CandidateBaseline)
    named = run.seen[tuned].settings.get("candidate")
    if (
        any(failure.inputs[name] != run.seen[name].version for name in (tuned, baseline))
        or (tuned == Candidate.asset and settings.candidate not in (None, named))
        or failure.input_version(EvaluationSet) != requests.version
        or was.judges.key != run.models.judges().key
        or any(getattr(settings, name) > limit for name, limit in was.limits.items())
    ):
        raise GateError("inputs_current", f"{failure.asset} is out of date: materialize it again.")
    return failure


def _require_as_strict_a_gate(failure: Recorded, base: Model | Endpoint, run: Run) -> None:
    """Raise unless the repair will be put to every test that the original has failed.

    The ledger is read now, and with no dataset too: a repair has new weights, against which nothing
    stands, so its folder could be released anywhere.
    """
    evaluation, was = failure.result_as(Evaluation), Strictness.of_record(failure)
    subject = Subject.of(tuned_in(run.seen[failure.input_asset(*TUNED)]), base)
    objections = ReleaseLog(run.workspace.ledger).objections(subject, run.partition_key)
    for other in not_set_aside(objections, evaluation):
        if not other.is_retested_by(was, subject.base):
            raise NothingToDoError(
                f"It is not repaired, because these weights {other.description}. That stands "
                f"until a person sets it aside: --override {NO_FAILURE_STANDS} --reason TEXT."
            )
    if evaluation.system_prompt:
        kept = run.history().lineage(failure).result(Filtered).kept_file
        if not run.workspace.artifacts.is_intact(kept):
            raise NothingToDoError(
                "It is not repaired, because its rows have been freed or erased, and the repair "
                "could not be asked under their system prompt."
            )


def _as_candidate(parent: Recorded, run: Run) -> Candidate:
    """Describe the built-in trainer's adapter as a candidate, so that both are repaired alike."""
    tuned = tuned_in(parent)
    lineage = sound_lineage([type(tuned)], run.seen)
    if isinstance(tuned, Candidate):
        if tuned.kind == "endpoint":
            raise NothingToDoError("It cannot be repaired: an endpoint has no weights to scale.")
        return tuned
    require_intact([tuned], run.workspace.artifacts)
    base = lineage.result(Model)
    return Candidate(
        source=run.models.find_tuned(str(run.workspace.artifacts.path(tuned.folder))),
        network=base,
        base=base,
        data=TrainingData(version=parent.input_version(Filtered), known_by="observed"),
    )


def _trials_that_stand(original: Candidate, run: Run) -> tuple[Trial, ...]:
    """Return the search behind a repair of these weights that failed or was withdrawn, if any.

    Its scale is used again. Otherwise one scale after another could be put to the gate, by changing
    a setting of the search or by repairing the repair, until one passed by chance.
    """
    log, subject = ReleaseLog(run.workspace.ledger), Subject.of(original, original.base)
    if any(isinstance(judged.tuned, Repaired) for judged in log.evaluations_of(subject)):
        raise NothingToDoError("It is a repair itself, and is not scaled down a second time.")
    for judged, repair in log.repairs_of(subject):
        if log.objections(judged.subject, run.partition_key):
            return repair.trials
    return ()
