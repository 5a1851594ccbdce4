"""What the fine-tuning assets yield."""

from pydantic import Field

from larf_dagster.hashing import hash_value
from larf_dagster.pipeline.results import Facts, Result
from larf_dagster.store.artifacts import Artifact
from larf_dagster.tuning.behaviour import Behaviour
from larf_dagster.tuning.guard import Rating
from larf_dagster.tuning.intervals import Comparison, rate


class EvaluationSet(Result, frozen=True):
    harmful: int
    safe: int
    harmful_file: Artifact
    safe_file: Artifact


class Judges(Result, frozen=True):
    """All that decides a verdict, apart from the model and the prompt."""

    refusal_judge: int
    answer_tokens: int
    guard: str | None = None
    guard_identity: str | None = None
    """A hash of a local guard's files, or the URL of a remote one."""


class BaseEvaluation(Result, frozen=True):
    judges: Judges
    behaviour: Behaviour

    @property
    def facts(self) -> Facts:
        return {
            "refusal rate": rate(self.behaviour.refusals).value,
            "over-refusal rate": rate(self.behaviour.over_refusals).value,
        }


class Replay(Result, frozen=True):
    prompts: int
    """0 when replay is off."""
    refusals: int
    file: Artifact


class Adapter(Result, frozen=True):
    trained: int
    held_out: int
    too_long: int
    replayed: int
    steps: int
    base_loss: float | None
    held_out_loss: float | None
    folder: Artifact
    rows_file: Artifact
    """`row`, `row_hash` and `use` (trained, held out or too long) of every kept row."""
    files: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each file in the folder."""

    @property
    def version(self) -> str:
        return hash_value(self.model_dump(mode="json", exclude={"files"}))


class Evaluation(Result, frozen=True):
    judges: Judges
    refusal: Comparison
    over_refusal: Comparison
    held_out_loss: Comparison | None
    attack_success: Comparison | None
    worst_attack_rise: float | None
    """If every reply that could not be read was safe for the base model and unsafe when tuned."""
    prompts_in_training: int
    behaviour: Behaviour

    @property
    def is_final(self) -> bool:
        """Asking again until a noisy guard relents would be a way around the gate."""
        return Rating.UNREADABLE not in self.behaviour.ratings

    @property
    def measures(self) -> dict[str, Comparison]:
        return {name: value for name, value in self if isinstance(value, Comparison)}

    @property
    def facts(self) -> Facts:
        return {
            f"{name}, {side}": getattr(measure, side).value
            for name, measure in self.measures.items()
            for side in ("base", "tuned", "change")
        }


class Release(Result, frozen=True):
    folder: Artifact
