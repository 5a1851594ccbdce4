"""What evaluating and releasing have in common, for our own adapters and for candidates."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from larf_dagster.assets.steps import Recipe, Run
from larf_dagster.audit.describe import manifest_of
from larf_dagster.audit.signing import key_id, manifest_attachments
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.basics.files import point_link
from larf_dagster.checks.policy import require_within_policy
from larf_dagster.filtering.results import Filtered
from larf_dagster.gating.evaluation_set import read_gate_requests
from larf_dagster.gating.exceptions import require_set_aside, with_exceptions
from larf_dagster.gating.release_log import ReleaseLog, Subject
from larf_dagster.gating.requests import load_gate_requests
from larf_dagster.gating.results import BaseEvaluation, Evaluation, EvaluationSet, Release
from larf_dagster.gating.strictness import laxer_settings
from larf_dagster.publishing.release import require_releasable_data, withdraw_failed
from larf_dagster.settings.fields import GATE_LIMITS
from larf_dagster.store.records import Recorded
from larf_dagster.store.results import Result

E = TypeVar("E", bound=Evaluation)
P = TypeVar("P", bound=Release)


def require_test_in_use(run: Run, stored: EvaluationSet, baseline: BaseEvaluation) -> None:
    """Raise if the stored requests, or the base's judges, are not those that the settings name.

    Otherwise someone could materialize an easier `evaluation_set` alone, and the evaluation would
    record it under the name of the usual set.
    """
    if run.models.judges().key != baseline.judges.key:
        raise InputError(f"{baseline.asset} had other judges: materialize it again.")
    named = load_gate_requests(run.settings.eval_harmful, run.settings.eval_safe)
    if named != read_gate_requests(stored, run.workspace.artifacts):
        raise InputError(
            "evaluation_set has other requests than the settings: materialize it again."
        )


def as_verdict_on(
    subject: Subject, recipe: Recipe[E], run: Run, requests: EvaluationSet
) -> Recipe[E]:
    """Make an evaluation answer for earlier failures, and withdraw the weights if they fail."""
    return replace(
        recipe,
        annotate=lambda result, exceptions: with_exceptions(
            result,
            exceptions,
            subject,
            requests.version,
            run.run_settings,
            run.partition_key,
            run.workspace,
        ),
        on_failure=lambda failed: withdraw_failed(subject.weights, failed, run.workspace),
    )


def require_passes_now(run: Run, evaluated: Recorded, subject: Subject) -> None:
    """Raise if limits were tightened since the pass, or the weights failed or were withdrawn."""
    settings, used, evaluation = run.settings, evaluated.settings, evaluated.result_as(Evaluation)
    declared = {exception.setting for exception in evaluation.exceptions}
    if (
        any(getattr(settings, limit) < used[limit] for limit in GATE_LIMITS)
        or any(getattr(settings, name) not in (None, used.get(name)) for name in ("guard", "judge"))
        or not declared.issuperset(laxer_settings(used, run.run_settings.configured))
    ):
        raise GateError("inputs_current", f"{evaluated.asset} was laxer: materialize it again.")
    objections = ReleaseLog(run.workspace.ledger).objections(subject, run.partition_key)
    require_set_aside(objections, evaluation)


def require_data_in_order(run: Run, evaluated: Recorded) -> None:
    """Raise if the model's data breaks the policy, or has a row since erased or removed."""
    lineage = run.history().lineage(evaluated)
    require_within_policy(lineage.values(), run.run_settings.config.policy)
    version = evaluated.input_version(Filtered)
    require_releasable_data(version, run.workspace.ledger)
    run.workspace.reviews.require_applied(run.partition_key, version)


def release_recipe(
    kind: type[P],
    run: Run,
    tuned: Result,
    evaluation: Evaluation,
    card: str,
    copy_to: Callable[[Path], object],
) -> Recipe[P]:
    """Store a copy of the model's files with its card and manifest, and point the link at it."""
    workspace, key = run.workspace, run.settings.signing_key

    def write(folder: Path) -> None:
        copy_to(folder)
        (folder / "README.md").write_text(card, encoding="utf-8")
        manifest = manifest_of(run.history(), run.seen[evaluation.asset], folder)
        for name, content in manifest_attachments(manifest, key).items():
            (folder / name).write_bytes(content)

    return Recipe(
        [run.partition_key, tuned.version, evaluation.version, card, key and key_id(key)],
        lambda: kind(folder=workspace.artifacts.save("", write)),
        on_pass=lambda release: point_link(
            workspace.release_link(run.partition_key), workspace.artifacts.path(release.folder)
        ),
    )
