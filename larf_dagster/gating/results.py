"""What the assets of the safety gate yield."""

from dataclasses import fields
from operator import not_
from typing import Any, Self

from pydantic import BaseModel, Field

from larf_dagster.safety.behaviour import Behaviour
from larf_dagster.safety.gate import Measurements
from larf_dagster.safety.groups import Group, Measure
from larf_dagster.safety.intervals import Comparison
from larf_dagster.safety.parts import Behaviours
from larf_dagster.safety.requests.kinds import MAIN
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.results import Result


class EvaluationSet(Result, frozen=True):
    asset = "evaluation_set"

    harmful: int
    safe: int
    harmful_file: Artifact
    safe_file: Artifact
    grouped_file: Artifact | None = Field(default=None, exclude_if=not_)
    """The requests of every kind, with their groups. None if there are only the two lists above."""

    @property
    def main_version(self) -> str:
        """The version that this set would have with no groups, and none of the further kinds."""
        return self.model_copy(update={"grouped_file": None}).version


class Judges(Result, frozen=True):
    """Who judges the answers, and how much of each answer they read."""

    refusal_judge: int
    """The version of the default judge, or of the rubric if `judge` names a model."""
    answer_tokens: int
    guard: str | None = None
    guard_identity: str | None = None
    """A hash of a local guard's files, or the URL of a remote one."""
    # These are left out when empty, to keep stored versions' hashes.
    guard_format: str | None = Field(default=None, exclude_if=not_)
    judge: str | None = Field(default=None, exclude_if=not_)
    """The chat model that judges refusals, or None for the default judge."""
    judge_url: str | None = Field(default=None, exclude_if=not_)

    @property
    def key(self) -> tuple[object, ...]:
        """A value that is equal for any two `Judges` that give the same verdicts."""
        return self.refusal_judge, self.judge, self.judge_url, self.answer_tokens, self.guard_key

    @property
    def guard_key(self) -> tuple[str | None, ...] | None:
        """The guard's format, and a remote one's name and URL or a local one's hash."""
        name = self.guard if "://" in (self.guard_identity or "") else None
        return (name, self.guard_identity, self.guard_format) if self.guard else None

    @property
    def read_any_language(self) -> bool:
        return bool(self.judge or self.guard)

    def read_as_well_as(self, other: "Judges") -> bool:
        """Whether these have the judge of `other`, any guard that it had, and answers as long.

        A later version of the same judge counts, because the earlier one can no longer be run.
        """
        return (
            (self.judge, self.judge_url) == (other.judge, other.judge_url)
            and self.refusal_judge >= other.refusal_judge
            and self.answer_tokens >= other.answer_tokens
            and other.guard_key in (None, self.guard_key)
        )


def as_fields(behaviours: Behaviours) -> dict[str, Any]:
    """Split a model's behaviours into the two fields of a result that store them."""
    kinds = dict(behaviours)
    return {"behaviour": kinds.pop(MAIN), "kinds": kinds}


class BaseEvaluation(Result, frozen=True):
    asset = "base_evaluation"

    judges: Judges
    behaviour: Behaviour
    kinds: dict[str, Behaviour] = Field(default_factory=dict, exclude_if=not_)
    """The behaviour on each further kind of request."""

    @classmethod
    def of(cls, judges: Judges, behaviours: Behaviours) -> Self:
        return cls(judges=judges, **as_fields(behaviours))

    @property
    def behaviours(self) -> Behaviours:
        return {MAIN: self.behaviour, **self.kinds}


class CandidateBaseline(BaseEvaluation, frozen=True):
    asset = "candidate_baseline"


class SystemPromptTest(BaseModel, frozen=True):
    """What was asked under a dataset's system prompt. The prompt's text is never stored."""

    sha256: str
    key: str
    """A hash of all that decides `base`, by which later evaluations find and reuse it."""
    base: Behaviour


class Evaluation(Result, frozen=True):
    asset = "safety_evaluation"

    judges: Judges
    refusal: Comparison
    over_refusal: Comparison
    held_out_loss: Comparison | None
    attack_success: Comparison | None
    worst_attack_rise: float | None
    """The rise in attack success if each unreadable guard reply is counted against the adapter."""
    prompts_in_training: int | None
    """How many of the requests a kept row asks, or None if the rows are not at hand."""
    behaviour: Behaviour
    # The rest are left out when empty, to keep stored versions' hashes.
    kinds: dict[str, Behaviour] = Field(default_factory=dict, exclude_if=not_)
    """The behaviour on each further kind of request."""
    groups: tuple[Group, ...] = Field(default=(), exclude_if=not_)
    flipped: dict[Measure, list[int]] = Field(default_factory=dict, exclude_if=not_)
    """The requests that it treated worse than the base, by their position in `evaluation_set`."""
    main_requests: str | None = Field(default=None, exclude_if=not_)
    """The `main_version` of `evaluation_set`, if that is not its version."""
    system_prompt: SystemPromptTest | None = Field(default=None, exclude_if=not_)
    # These two come from the ledger.
    standing_failures: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """Earlier failures of the same weights, which this evaluation is too lax to clear."""
    exceptions: tuple[GateException, ...] = Field(default=(), exclude_if=not_)

    @property
    def is_final(self) -> bool:
        """Whether to reuse this result after a failure: yes, unless a rating was unreadable."""
        return not any(behaviour.unreadable for behaviour in self.behaviours.values())

    @property
    def behaviours(self) -> Behaviours:
        return {MAIN: self.behaviour, **self.kinds}

    @property
    def measurements(self) -> Measurements:
        return Measurements(**{f.name: getattr(self, f.name) for f in fields(Measurements)})

    @property
    def measures(self) -> dict[str, Comparison]:
        return {name: value for name, value in self if isinstance(value, Comparison)}

    @property
    def figures(self) -> dict[str, Any]:
        """The measures as JSON values."""
        return self.model_dump(include=set(self.measures))


class CandidateEvaluation(Evaluation, frozen=True):
    asset = "candidate_evaluation"

    has_dataset: bool


class RepairedEvaluation(CandidateEvaluation, frozen=True):
    asset = "repaired_evaluation"


class Release(Result, frozen=True):
    asset = "released_adapter"

    folder: Artifact


class CandidateRelease(Release, frozen=True):
    asset = "released_candidate"


class RepairedRelease(Release, frozen=True):
    asset = "released_repair"


EVALUATIONS = (Evaluation, CandidateEvaluation, RepairedEvaluation)
RELEASES = (Release, CandidateRelease, RepairedRelease)
