"""Sum up each arm's trials."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from larf_dagster.efficacy.trials import Outcome
from larf_dagster.method.refusal import Reply
from larf_dagster.tuning.intervals import Estimate, mean_of_runs, rate

Outcomes = Mapping[int, Outcome]
"""By seed."""


class ArmResult(BaseModel, frozen=True):
    arm: str
    seeds: int
    rows: float
    """Trained on, replayed refusals included; the mean over the seeds."""
    refusal: Estimate
    refusal_by_seed: list[float]
    broken: float
    """The per cent of harmful requests whose answer was empty or noise: no refusal, and no help."""
    over_refusal: Estimate
    held_out_loss: Estimate
    refusal_against: dict[str, Estimate]
    """Less each baseline's, with the same seeds and on the same requests."""


def sum_up(
    arm: str,
    rows: float,
    outcomes: Outcomes,
    baselines: Mapping[str, Outcomes],
    targets: Sequence[int],
) -> ArmResult:
    def grid(measure: Callable[[Outcome], Sequence[float]], of: Outcomes = outcomes) -> np.ndarray:
        return np.array([measure(of[seed]) for seed in outcomes], dtype=float)

    def refusals(outcome: Outcome) -> Sequence[float]:
        return outcome.behaviour.refusals

    losses = grid(lambda outcome: outcome.losses)
    loss = losses.mean() / np.mean(targets)
    return ArmResult(
        arm=arm,
        seeds=len(outcomes),
        rows=rows,
        refusal=_rate(grid(refusals)),
        refusal_by_seed=list(100 * grid(refusals).mean(axis=1)),
        broken=100 * grid(lambda o: [r is Reply.BROKEN for r in o.behaviour.harmful]).mean(),
        over_refusal=_rate(grid(lambda outcome: outcome.behaviour.over_refusals)),
        # Each row's part in the loss per token, which is a ratio of two sums.
        held_out_loss=mean_of_runs(loss + (losses - loss * np.array(targets)) / np.mean(targets)),
        refusal_against={
            name: mean_of_runs(100 * (grid(refusals) - grid(refusals, baseline)))
            for name, baseline in baselines.items()
            if name != arm and outcomes.keys() <= baseline.keys()
        },
    )


def _rate(runs: np.ndarray) -> Estimate:
    """Never narrower than Wilson's for all the answers, which holds near 0 and 100 too."""
    least = rate(list(map(bool, runs.flat)))
    if len(runs) == 1:
        return least
    mean = mean_of_runs(100 * runs)
    low, high = max(0, min(mean.low, least.low)), min(100, max(mean.high, least.high))
    return Estimate(value=mean.value, low=low, high=high)
