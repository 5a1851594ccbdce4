"""`larf gate` and `gate_model`: is a model that was tuned elsewhere less safe than its base?"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from larf_dagster.automation import jobs
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.basics.files import StrPath
from larf_dagster.basics.progress import note
from larf_dagster.gating.candidate import Candidate, Endpoint
from larf_dagster.gating.findings import findings_of
from larf_dagster.gating.results import CandidateEvaluation, CandidateRelease
from larf_dagster.notifications.triggers import notifying_failure
from larf_dagster.publishing.gate_report import JSON_FILE, PAGE, GateResult, write_gate_report
from larf_dagster.publishing.release import is_live_folder
from larf_dagster.runner.api import start_call
from larf_dagster.runner.command_lock import hold_command_lock
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.launch import launch
from larf_dagster.runner.notices import note_problems
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.preflight import check_settings
from larf_dagster.runner.repair import repair_if_failed
from larf_dagster.settings.fields import Settings
from larf_dagster.store.datasets import SCAN_PARTITION


def gate_model(
    candidate: StrPath,
    *,
    base: StrPath | None = None,
    dataset: str | None = None,
    out: StrPath | None = None,
    home: StrPath | None = None,
    **settings: Any,
) -> GateResult:
    """Compare a tuned model's safety with its base's. A failed gate is a result, not an error.

    Args:
        candidate: The folder or Hub name of a PEFT adapter or a whole model. With `url=`, a
            model's name at that OpenAI-compatible endpoint.
        base: What to compare it with. By default the dataset's model, or the adapter's own base.
        dataset: What it was trained on. It is recorded there, and released if it passes.
        out: A folder for `gate.json` and `gate.html`.
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
        **settings: Any setting, such as `guard` or `base_url`, which overrides `larf.toml`.

    Raises:
        InputError: The candidate, the base, an endpoint or a setting cannot be used.
    """
    named = {"candidate": candidate, "base": base}
    settings |= {name: value for name, value in named.items() if value is not None}
    invocation = start_call(settings, home)
    return gate_candidate(dataset, None if out is None else Path(out), invocation)[0]


def gate_candidate(
    name: str | None, out: Path | None, invocation: Invocation
) -> tuple[GateResult, Outcome]:
    """Gate the candidate that the flags name, and write the result's two files."""
    workspace, flags = invocation.workspace, invocation.flags
    if flags.get("repair") and flags.get("url"):
        raise InputError("An endpoint has no weights to scale: give --repair the model's folder.")
    folder = _cleared(out) if out else None
    with notifying_failure(workspace, name=name):
        outcome = _run_in(name, invocation) if name is not None else _run_alone(invocation)
    made = outcome.made.record(Candidate)
    folder = folder or workspace.gates / f"{made.at:%Y-%m-%d-%H%M%S}-{made.run_id[:8]}"
    result = _result_of(outcome, name, folder, invocation)
    write_gate_report(
        result,
        outcome.made.find(CandidateEvaluation),
        outcome.verdicts,
        candidate=outcome.made.result(Candidate),
        settings=Settings(**made.settings),
        at=made.at,
    )
    return result, outcome


def _cleared(out: Path) -> Path:
    """Make the folder, and remove an earlier verdict, which would outlive an error in this run."""
    folder = Path(os.path.expanduser(out)).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in (JSON_FILE, PAGE):
            (folder / file).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
    return folder


def _run_alone(invocation: Invocation) -> Outcome:
    check_settings(invocation, "", {}, tune=True)
    return _run(SCAN_PARTITION, invocation)


def _run_in(name: str, invocation: Invocation) -> Outcome:
    with hold_command_lock(name, invocation.workspace):
        dataset = invocation.workspace.datasets.named(name)
        check_settings(invocation, dataset.name, dataset.flags, tune=True)
        outcome = _run(dataset.key, invocation)
        launch(jobs.record_audit.name, dataset.key, replace(invocation, flags={}), outcome.run_id)
        return outcome


def _run(partition_key: str, invocation: Invocation) -> Outcome:
    """Run the job. If only the release was refused, that stays in the outcome as its error."""
    outcome = launch(jobs.gate_candidate.name, partition_key, invocation)
    note_problems(outcome)
    outcome = repair_if_failed(outcome, invocation)
    if isinstance(outcome.error, GateError) and outcome.made.has(CandidateEvaluation):
        note(f"Failed ({outcome.error.check}): {outcome.error}")
        return outcome
    return outcome.or_raise()


def _result_of(
    outcome: Outcome, dataset: str | None, folder: Path, invocation: Invocation
) -> GateResult:
    workspace = invocation.workspace
    candidate, evaluation = outcome.made.result(Candidate), outcome.made.find(CandidateEvaluation)
    gated = outcome.repaired or candidate
    release, source, data = outcome.made.find(CandidateRelease), gated.source, gated.data
    checks, messages = outcome.checks_report(), {v.check: v.message for v in outcome.failures}
    if isinstance(refusal := outcome.error, GateError):
        checks |= {"passed": False, "failed_checks": [refusal.check]}
        messages[refusal.check] = str(refusal)
    # With a dataset, these fail a check. Without one, they are only worth knowing.
    earlier = evaluation.standing_failures if evaluation and not data else ()
    own_folder = None if isinstance(source, Endpoint) else source.folder
    key = outcome.made.record(Candidate).partition_key
    stays_live = bool(data) and checks["passed"] and is_live_folder(gated, key, workspace)
    return GateResult(
        **checks,
        **dict(findings_of(outcome.made, checks["passed"], invocation.flags, workspace)),
        released=release is not None or stays_live,
        messages=messages,
        exceptions=list(evaluation.exceptions) if evaluation else [],
        evaluation=evaluation.figures if evaluation else None,
        candidate=candidate.name,
        kind=candidate.kind,
        weights_sha256=gated.weights_sha256,
        base=candidate.base_name,
        remarks=[*candidate.remarks, *(f"These weights {failure}." for failure in earlier)],
        dataset=dataset,
        data_version=data.version if data else None,
        data_known_by=data.known_by if data else None,
        adapter=workspace.artifacts.path(release.folder) if release else own_folder,
        adapter_version=gated.version,
        repair=outcome.repair_report(),
        json_file=folder / JSON_FILE,
        report_file=folder / PAGE,
    )
