"""The words of each message. Free text, such as a reason, may quote a row: none is used."""

import re
import uuid
from collections.abc import Sequence

from larf_dagster.audit.forget import Erasure
from larf_dagster.basics.hashing import hash_value
from larf_dagster.gating.release_log import ReleaseEvent
from larf_dagster.gating.results import EVALUATIONS
from larf_dagster.notifications.causes import Cause
from larf_dagster.notifications.message import Message
from larf_dagster.store.records import Recorded, Verdict

_IN_THE_UI = "in the run's output or in the Dagster UI"


def gate_failed(dataset: str | None, made: Recorded, failed: Sequence[Verdict]) -> Message:
    checks = " and ".join(verdict.check for verdict in failed)
    held = "The model was not released" if made.is_a(*EVALUATIONS) else "The run stopped there"
    return Message(
        id=_id("gate_failed", made.run_id, made.id),
        event="gate_failed",
        at=made.at,
        dataset=dataset,
        run_id=made.run_id,
        summary=f"{_subject(dataset)} failed {checks}, at {made.asset}.",
        facts=_findings(failed),
        advice=f"{held}. The check says what to do, {_IN_THE_UI}.",
        details=_details(made, failed),
    )


def drift(dataset: str | None, made: Recorded, warned: Sequence[Verdict]) -> Message:
    number, previous = made.result["number"], made.result["previous"]
    return Message(
        id=_id("drift", made.run_id, made.id),
        event="drift",
        at=made.at,
        dataset=dataset,
        run_id=made.run_id,
        summary=f"{_subject(dataset)} has drifted: version {number} scores unlike {previous}.",
        facts=_findings(warned),
        advice=f"It is in the outbox. See what changed: larf audit diff {_argument(dataset)}",
        details=_details(made, warned) | {"number": number, "previous": previous},
    )


def release_changed(dataset: str, change: ReleaseEvent, run_id: str | None) -> Message:
    """Describe a release, a rollback or a withdrawal. Only a person's decision has no run."""
    model, show = f"{change.kind} {change.adapter[:12]}", f"larf audit show {_argument(dataset)}"
    if change.event == "withdrawn":
        why = "after it failed the safety gate" if run_id else f"by {change.by}"
        summary = f"{_subject(dataset)}: {model} was withdrawn {why}."
        advice = f"Stop serving it. See why, and what is live now: {show}"
    else:
        how = f"was restored by {change.by}" if change.event == "rolled back" else "was released"
        summary = f"{_subject(dataset)}: {model} {how}, and is now live."
        advice = f"See what it was trained on, and what was checked: {show}"
    exceptions = len(change.exceptions)
    return Message(
        id=_id(change.event, dataset, change.sequence, change.at.isoformat()),
        event="withdrawn" if change.event == "withdrawn" else "released",
        at=change.at,
        dataset=dataset,
        run_id=run_id,
        summary=summary,
        facts=[f"It relies on exceptions to the safety gate ({exceptions})."] * bool(exceptions),
        advice=advice,
        details=change.model_dump(include={"kind", "adapter", "data_version", "by"})
        | {"exceptions": exceptions, "rollback": change.event == "rolled back"},
    )


def data_withdrawn(dataset: str, erasure: Erasure) -> Message:
    adapters = [use.adapter for use in erasure.adapters if use.dataset == dataset]
    trained = ", ".join(adapter[:12] for adapter in adapters)
    return Message(
        id=uuid.uuid4().hex,
        event="withdrawn",
        dataset=dataset,
        summary=f"{_subject(dataset)}: its outbox was withdrawn, because rows were erased.",
        facts=[f"Trained on them, and not withdrawn: {trained}."] * bool(adapters),
        advice=f"Publish it again without them: larf run {_argument(dataset)}",
        details={"kind": "data", "trained_on_them": adapters},
    )


def withdrawn_by_file(dataset: str) -> Message:
    return Message(
        id=uuid.uuid4().hex,
        event="withdrawn",
        dataset=dataset,
        summary=f"{_subject(dataset)}: its outbox was withdrawn, because the reviews file bars or "
        "removes some of its rows.",
        facts=[],
        advice="Its next run publishes it without them. Adapters trained on them stay live.",
        details={"kind": "data"},
    )


def run_failed(dataset: str | None, cause: Cause, run_id: str | None, step: str | None) -> Message:
    where = f" at {step}" if step else ""
    log = _IN_THE_UI if run_id else "in the command's output"
    return Message(
        id=_id("run_failed", run_id) if run_id else uuid.uuid4().hex,
        event="run_failed",
        dataset=dataset,
        run_id=run_id,
        summary=f"{_subject(dataset)} failed{where}: {cause.what}.",
        advice=f"{cause.advice} The full error is {log}.",
        details={"cause": cause.name, "asset": step},
    )


def cannot_launch(dataset: str | None, cause: Cause, watcher: str) -> Message:
    which = f'dataset "{dataset}"' if dataset else "any dataset"
    return Message(
        id=uuid.uuid4().hex,
        event="run_failed",
        dataset=dataset,
        summary=f"The {watcher} cannot launch a run of {which}: {cause.what}.",
        advice=f"{cause.advice} The full error is on the {watcher}'s last tick, in the Dagster UI.",
        details={"cause": cause.name, "asset": None},
    )


def _subject(dataset: str | None) -> str:
    return "A run with no dataset" if dataset is None else f'Dataset "{dataset}"'


def _argument(dataset: str | None) -> str:
    """Put a name in a command only if it is safe to paste into a shell."""
    return dataset if dataset and re.fullmatch(r"\w[\w.-]*", dataset) else "NAME"


def _findings(verdicts: Sequence[Verdict]) -> list[str]:
    return [
        f"{v.check}, {finding.describe()}"
        for v in verdicts
        for finding in v.findings
        if not finding.passed
    ]


def _details(made: Recorded, verdicts: Sequence[Verdict]) -> dict[str, object]:
    return {
        "asset": made.asset,
        "checks": [verdict.check for verdict in verdicts],
        "findings": [
            {"check": verdict.check, **finding.model_dump(exclude={"passed"})}
            for verdict in verdicts
            for finding in verdict.findings
            if not finding.passed
        ],
    }


def _id(*parts: object) -> str:
    return hash_value(parts)[:32]
