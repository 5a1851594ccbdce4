"""The log of a training. It holds only numbers, and no text from the rows."""

from dataclasses import dataclass, field

from larf_dagster.safety.push_search import Push

# This is part of a checkpoint's key too, so that new code never resumes an old checkpoint.
TRAINING_VERSION = "3"

# The names of these files in an adapter's folder.
LOG_FILE, CURVE_FILE = "training_log.json", "loss_curve.png"


@dataclass(frozen=True)
class HeldOutLoss:
    step: int
    sums: list[float]
    """Each held-out row's loss, summed over its targets."""


@dataclass(frozen=True)
class TrainingLog:
    losses: list[float] = field(default_factory=list)
    """The mean loss per target token of each step's rows. It leaves out the replay loss."""
    held_out_targets: list[int] = field(default_factory=list)
    """How many tokens of each held-out row carry a loss."""
    held_out: list[HeldOutLoss] = field(default_factory=list)
    """The base model's held-out loss, and then the tuned model's after each epoch."""
    pushes: list[Push] = field(default_factory=list)
    """The drift of refusals after training, and after each push that `replay="auto"` tried."""

    def mean(self, point: HeldOutLoss) -> float:
        return sum(point.sums) / sum(self.held_out_targets)
