"""The record of a training that `protect` watched, filed under the hash of the saved weights."""

from operator import not_
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from larf_dagster.settings.approvals import GateException
from larf_dagster.store.ledger import Ledger

KnownBy = Literal["observed", "declared"]


class TrainingRun(BaseModel):
    """A run of somebody's own trainer. It holds no text of any row."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    dataset: str
    data_version: str
    data_is: KnownBy
    """`observed` if the trainer's rows were seen to be that version's, and otherwise `declared`."""
    trainer: str
    """The trainer's class, with its module."""
    settings: dict[str, Any]
    """The trainer's and the adapter's settings that decide the weights, and `replay`."""
    steps: int
    replayed: int
    """How many different refusals were replayed."""
    replay_sha256: str | None
    """A hash of the replayed requests and answers, or None if replay was off."""
    by: str
    at: AwareDatetime
    packages: dict[str, str]
    approver: str | None = Field(default=None, exclude_if=not_)
    exceptions: tuple[GateException, ...] = Field(default=(), exclude_if=not_)
    """The exceptions to the policy that `protect` was given."""


def record_training(weights: str, run: TrainingRun, ledger: Ledger) -> None:
    ledger.record_event("trained", weights, run.model_dump(mode="json"))


def all_trainings(ledger: Ledger) -> list[tuple[str, TrainingRun]]:
    """List each recorded run with the hash of the weights that it saved, the oldest first."""
    return [(e.subject, TrainingRun.model_validate(e.details)) for e in ledger.events("trained")]


def trainings_of(weights: str, ledger: Ledger) -> list[TrainingRun]:
    return [run for saved, run in all_trainings(ledger) if saved == weights]
