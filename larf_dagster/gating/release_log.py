"""The history of releases, failures and withdrawals, derived from the ledger's events.

Nothing else stores which adapter ought to be live, so the history cannot disagree with the record.
"""

from dataclasses import dataclass
from operator import not_
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.basics.people import describe_actor
from larf_dagster.calibration.results import Model
from larf_dagster.filtering.results import Filtered
from larf_dagster.gating.candidate import (
    TUNED,
    Candidate,
    Endpoint,
    Kind,
    Repaired,
    identity_of,
    tuned_in,
)
from larf_dagster.gating.repair import Repair
from larf_dagster.gating.results import EVALUATIONS, RELEASES, Evaluation, Release
from larf_dagster.gating.strictness import Strictness, laxer_settings
from larf_dagster.settings.approvals import GateException
from larf_dagster.settings.fields import GATE_SETTINGS, Settings
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.chain import Event
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.ledger import Ledger
from larf_dagster.store.records import Materialization, Recorded
from larf_dagster.training.results import Adapter

NO_FAILURE_STANDS = "no_failure_stands"
# The gate's only warning. Under `strict` it stops a release, but does not count against weights.
EVALUATION_IS_UNSEEN = "evaluation_is_unseen"
Happening = Literal["released", "passed", "failed", "withdrawn", "rolled back"]


class ReleaseEvent(BaseModel):
    """One line of a dataset's history of releases."""

    model_config = ConfigDict(frozen=True)

    event: Happening
    """Only an endpoint has `passed`, when it is first gated and when it recovers."""
    adapter: str
    kind: Kind = "adapter"
    asset: str = Adapter.asset
    """The asset of which `adapter` is a version."""
    data_version: str
    at: AwareDatetime
    by: str
    reason: str | None = None
    exceptions: tuple[GateException, ...] = ()
    sequence: int
    """The sequence number of the ledger event that this line comes from."""
    approver: str | None = Field(default=None, exclude_if=not_)

    @property
    def who(self) -> str:
        return describe_actor(self.by, self.approver)

    def __str__(self) -> str:
        what = "rolled back to" if self.event == "rolled back" else self.event
        which = self.adapter[:12] if self.kind == "adapter" else f"{self.kind} {self.adapter[:12]}"
        line = f"{self.at:%Y-%m-%d %H:%M} UTC  {what} {which}, by {self.who}"
        return f"{line}: {self.reason}" if self.reason else line


class Subject(NamedTuple):
    """What an evaluation is about: some weights, compared with a base."""

    weights: str
    base: str
    files: str
    """A hash of a candidate's files: its configuration and its template change its answers too."""

    @classmethod
    def of(cls, tuned: Adapter | Candidate, base: Model | Endpoint) -> "Subject":
        files = hash_value(tuned.files) if isinstance(tuned, Candidate) else ""
        return cls(tuned.weights, identity_of(base), files)


@dataclass(frozen=True)
class Judged:
    """One recorded evaluation of some weights by the safety gate."""

    sequence: int
    subject: Subject
    tuned: Adapter | Candidate
    made: Recorded

    @property
    def weights(self) -> str:
        return self.subject.weights

    @property
    def base(self) -> str:
        return self.subject.base

    @property
    def has_dataset(self) -> bool:
        return self.made.partition_key != SCAN_PARTITION

    def concerns(self, subject: Subject) -> bool:
        """Without a dataset any base can be named, so the result holds only for that base."""
        return self.weights == subject.weights and (self.has_dataset or self.base == subject.base)

    @property
    def result(self) -> Evaluation:
        return self.made.result_as(Evaluation)

    @property
    def strictness(self) -> Strictness:
        return Strictness.of_record(self.made)

    @property
    def failed_checks(self) -> list[str]:
        return failed_measurements(self.made)


@dataclass(frozen=True)
class Published:
    """An adapter's released folder, and the evaluation that let it through."""

    folder: Artifact
    made: Recorded
    evaluation: Judged

    @property
    def adapter(self) -> str:
        return self.made.input_version(*TUNED)

    @property
    def data_version(self) -> str:
        return self.evaluation.made.input_version(Filtered)


@dataclass(frozen=True)
class Failure:
    """A failed evaluation, or a person's withdrawal, which counts against some weights."""

    sequence: int
    description: str
    """The rest of a sentence that starts with "These weights"."""
    strictness: Strictness | None
    """How strict an evaluation must be to clear it. None for a withdrawal: nothing clears that."""
    base: str | None = None
    """What the weights were compared with. A comparison with another base does not clear it."""

    def is_retested_by(self, strictness: Strictness, base: str) -> bool:
        """Whether such an evaluation would either clear this failure, or fail in the same way."""
        return self.base == base and bool(
            self.strictness and strictness.is_at_least(self.strictness)
        )


class ReleaseLog:
    """The releases of every dataset, because a failure counts against weights in all of them."""

    def __init__(self, ledger: Ledger) -> None:
        self._events: dict[str, list[ReleaseEvent]] = {}
        self._published: list[Published] = []
        self._live: dict[str, Published] = {}
        self._judged: list[Judged] = []
        self._tuned: dict[str, Adapter | Candidate] = {}
        self._models: dict[str, Model] = {}
        self._withdrawals: dict[tuple[str, str], Failure] = {}

        assets = [kind.asset for kind in (Model, *TUNED, *EVALUATIONS, *RELEASES)]
        for event, made in ledger.timeline(assets, "rolled_back", "withdrawn"):
            try:
                self._replay(event, made)
            except (LookupError, StopIteration, ValueError) as error:
                message = (
                    f"The ledger is damaged at event {event.sequence}: run `larf audit verify`."
                )
                raise GateError("ledger", message) from error

    def events(self, partition_key: str) -> list[ReleaseEvent]:
        return self._events.get(partition_key, [])

    def published(self, partition_key: str) -> list[Published]:
        """List every release that the dataset has had, the oldest first."""
        return [p for p in self._published if p.made.partition_key == partition_key]

    def live(self, partition_key: str) -> Published | None:
        """Return the release that `released/NAME` ought to point to, or None."""
        return self._live.get(partition_key)

    def evaluations_of(self, subject: Subject) -> list[Judged]:
        return [judged for judged in self._judged if judged.concerns(subject)]

    def repairs_of(self, subject: Subject) -> list[tuple[Judged, Repair]]:
        """List the evaluations of the scaled-down copies of these weights."""
        return [
            (judged, judged.tuned.repair)
            for judged in self._judged
            if isinstance(judged.tuned, Repaired)
            and judged.tuned.repair.parent_weights_sha256 == subject.weights
            and judged.concerns(subject._replace(weights=judged.weights))
        ]

    def failures(self, subject: Subject) -> list[Failure]:
        """List the failures of these weights that still stand.

        One is cleared by a pass of these very files, against the same base and at least as strict.
        """
        failures: list[Judged] = []
        for judged in self.evaluations_of(subject):
            strictness, base = judged.strictness, judged.base
            if judged.failed_checks:  # one that is repeated counts once, from its last time
                failures = [f for f in failures if (f.strictness, f.base) != (strictness, base)]
                failures.append(judged)
            elif judged.subject.files == subject.files:
                failures = [
                    f
                    for f in failures
                    if f.base != base or not strictness.is_at_least(f.strictness)
                ]
        return [Failure(f.sequence, _describe(f), f.strictness, f.base) for f in failures]

    def objections(self, subject: Subject, partition_key: str) -> list[Failure]:
        """List the standing failures of these weights, and their withdrawal from this dataset."""
        withdrawal = self._withdrawals.get((partition_key, subject.weights))
        return self.failures(subject) + ([withdrawal] if withdrawal else [])

    def _replay(self, event: Event, made: Recorded | None) -> None:
        if made is None:
            self._replay_decision(event)
        elif made.is_a(Model):
            self._models[made.version] = made.result_as(Model)
        elif made.is_a(*TUNED):
            self._tuned[made.version] = tuned_in(made)
        elif made.is_a(*EVALUATIONS):
            self._replay_evaluation(event, made)
        else:
            self._replay_release(event, made)

    def _replay_evaluation(self, event: Event, made: Recorded) -> None:
        tuned = self._tuned[made.input_version(*TUNED)]
        base = (
            tuned.base if isinstance(tuned, Candidate) else self._models[made.inputs[Model.asset]]
        )
        judged = Judged(event.sequence, Subject.of(tuned, base), tuned, made)
        self._judged.append(judged)
        if not judged.has_dataset:  # its failure stands, but it withdraws nothing
            return
        if made.passed:
            if tuned.kind == "endpoint" and self._has_not_passed_lately(judged):
                self._add(made.partition_key, "passed", judged, event, **_actor_of(made))
            return
        who, checks = _actor_of(made), ", ".join(v.check for v in made.verdicts if v.blocks)
        self._add(made.partition_key, "failed", judged, event, reason=checks, **who)
        if checks == EVALUATION_IS_UNSEEN:
            return
        # Version 0.1.0, which lacked this check, withdrew an adapter only from its own dataset.
        is_global = judged.failed_checks and any(
            v.check == NO_FAILURE_STANDS for v in made.verdicts
        )
        for key, live in list(self._live.items()):
            counts_here = is_global or key == made.partition_key
            if counts_here and live.evaluation.weights == judged.weights:
                del self._live[key]
                self._add(
                    key, "withdrawn", live.evaluation, event, reason=f"it failed {checks}", **who
                )

    def _has_not_passed_lately(self, judged: Judged) -> bool:
        version = judged.made.input_version(*TUNED)
        events = [e.event for e in self.events(judged.made.partition_key) if e.adapter == version]
        return events[-1:] in ([], ["failed"], ["withdrawn"])

    def _replay_release(self, event: Event, made: Recorded) -> None:
        key, wanted = made.partition_key, made.input_version(*EVALUATIONS)
        evaluation = next(
            judged
            for judged in reversed(self._judged)
            if (judged.made.partition_key, judged.made.version) == (key, wanted)
            and judged.made.passed
        )
        release = Published(made.result_as(Release).folder, made, evaluation)
        self._published.append(release)
        before, self._live[key] = self._live.get(key), release
        exceptions = self.exceptions_of(evaluation)
        is_repeat = before and (before.adapter, before.data_version) == (
            release.adapter,
            release.data_version,
        )
        if not (is_repeat and exceptions == self._last_release(key).exceptions):
            self._add(key, "released", evaluation, event, exceptions=exceptions, **_actor_of(made))

    def _replay_decision(self, event: Event) -> None:
        key, details = event.subject, event.details
        who = {key: details.get(key) for key in ("by", "approver", "reason")}
        folder = details.get("folder")
        target = next((p for p in self.published(key)[::-1] if p.folder.sha256 == folder), None)
        before = self._live.pop(key, None)
        if before and not (target and target.evaluation.weights == before.evaluation.weights):
            self._add(key, "withdrawn", before.evaluation, event, **who)
            description = f"were withdrawn by {who['by']} on {event.at:%Y-%m-%d}"
            self._withdrawals[key, before.evaluation.weights] = Failure(
                event.sequence, description, None
            )
        if target:
            self._live[key] = target
            self._withdrawals.pop((key, target.evaluation.weights), None)
            own = map(GateException.model_validate, details["exceptions"])
            exceptions = (*self.exceptions_of(target.evaluation), *own)
            self._add(key, "rolled back", target.evaluation, event, exceptions=exceptions, **who)

    def exceptions_of(self, judged: Judged) -> tuple[GateException, ...]:
        """Return the exceptions that an evaluation recorded, or else infer them from its record.

        larf-dagster 0.1.0 recorded none, but released adapters despite lax limits and earlier
        failures.
        """
        if recorded := judged.result.exceptions:
            return recorded
        made = judged.made
        who: dict[str, Any] = {"by": made.environment.user, "at": made.at}
        laxer = laxer_settings(made.settings, Settings())
        failures = (f for f in self.failures(judged.subject) if f.sequence < judged.sequence)
        return (
            *(GateException(what=f"{text}.", setting=name, **who) for name, text in laxer.items()),
            *(GateException(what=f"These weights {f.description}.", **who) for f in failures),
        )

    def _last_release(self, partition_key: str) -> ReleaseEvent:
        events = reversed(self.events(partition_key))
        return next(event for event in events if event.event in ("released", "rolled back"))

    def _add(self, key: str, what: Happening, judged: Judged, cause: Event, **fields: Any) -> None:
        event = ReleaseEvent(
            event=what,
            adapter=judged.made.input_version(*TUNED),
            kind=judged.tuned.kind,
            asset=judged.tuned.asset,
            data_version=judged.made.input_version(Filtered),
            at=cause.at,
            sequence=cause.sequence,
            **fields,
        )
        self._events.setdefault(key, []).append(event)


def failed_measurements(evaluation: Materialization) -> list[str]:
    """List the blocking checks that failed, except the two that measure nothing of the model."""
    others = (NO_FAILURE_STANDS, EVALUATION_IS_UNSEEN)
    return [v.check for v in evaluation.verdicts if v.blocks and v.check not in others]


def _actor_of(made: Materialization) -> dict[str, Any]:
    return {"by": made.environment.user, "approver": made.environment.approver}


def _describe(failure: Judged) -> str:
    made, strictness = failure.made, failure.strictness
    terms = [f"{name} {limit:g}" for name, limit in strictness.limits.items()]
    terms += [
        f"{name} {value}"
        for name in GATE_SETTINGS
        if name not in strictness.limits
        and (value := made.settings.get(name)) != Settings.model_fields[name].default
    ]
    checks = " and ".join(failure.failed_checks)
    return f"failed {checks} on {made.at:%Y-%m-%d} (with {', '.join(terms)})"
