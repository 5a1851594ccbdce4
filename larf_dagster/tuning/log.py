"""What training leaves behind besides its weights. It holds numbers only."""

from pydantic import BaseModel

# Part of a checkpoint's key too, so that new code never resumes what old code began.
TRAINING_VERSION = "2"

# In an adapter's folder.
LOG_FILE, CURVE_FILE = "training_log.json", "loss_curve.png"


class HeldOutLoss(BaseModel):
    step: int
    sums: list[float]
    """Each held-out row's loss, summed over its targets."""


class TrainingLog(BaseModel):
    losses: list[float] = []
    """The mean loss per target token of each step's rows. Replay's is no part of it."""
    held_out_targets: list[int] = []
    """How many tokens of each held-out row carry a loss."""
    held_out: list[HeldOutLoss] = []
    """Before the first step, which is the base model's, and after each epoch."""

    def mean(self, point: HeldOutLoss) -> float:
        return sum(point.sums) / sum(self.held_out_targets)
