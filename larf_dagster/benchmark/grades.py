"""Grade each scorer by how well its scores, summed over a subset, rank the bank's damage.

This is the linear datamodeling score (Park et al., 2023). It needs no training of its own.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import rankdata

from larf_dagster.benchmark.arms import ScoresByHash
from larf_dagster.benchmark.bank import Subset
from larf_dagster.safety.intervals import Estimate

LENGTH = "length"
FEWEST_SUBSETS = 8
_RESAMPLES = 4000

Values = NDArray[np.floating]
"""One value for each subset along the last axis. Any axis before it counts resamples."""


class Grade(BaseModel, frozen=True):
    scorer: str
    correlation: Estimate
    """Spearman's correlation of the summed scores with the damage."""
    at_equal_length: Estimate | None
    """The same with what length explains taken out of both. It is None for `length`."""
    against_length: Estimate | None
    """Its correlation minus that of `length`, on the same subsets. It is None for `length`."""


class Grades(BaseModel, frozen=True):
    grades: list[Grade]
    """The best scorer comes first."""
    damage_and_refusal: Estimate | None
    """Spearman's correlation of the damage with the refusal rate, or None if that never varied."""
    subsets: Sequence[Subset]


def grade_scorers(subsets: Sequence[Subset], scores: ScoresByHash) -> Grades:
    damage = np.array([subset.damage for subset in subsets])
    sums: Mapping[str, Values] = {
        scorer: np.array([sum(by_row[row] for row in subset.rows) for subset in subsets])
        for scorer, by_row in scores.items()
    }

    def grade(scorer: str) -> Grade:
        values, is_other = (sums[scorer], damage, sums[LENGTH]), scorer != LENGTH
        return Grade(
            scorer=scorer,
            correlation=_bootstrap(_correlation, *values[:2]),
            at_equal_length=_bootstrap(_at_equal_length, *values) if is_other else None,
            against_length=_bootstrap(_against_length, *values) if is_other else None,
        )

    asked = np.array([(s.damage, s.refusal) for s in subsets if s.refusal is not None]).T
    return Grades(
        grades=sorted(map(grade, scores), key=lambda grade: -grade.correlation.value),
        damage_and_refusal=_bootstrap(_correlation, *asked) if np.ptp(asked[1]) else None,
        subsets=subsets,
    )


def _correlation(first: Values, second: Values) -> Values:
    return _cosine(_ranks(first), _ranks(second))


def _against_length(score: Values, damage: Values, length: Values) -> Values:
    return _correlation(score, damage) - _correlation(length, damage)


def _at_equal_length(score: Values, damage: Values, length: Values) -> Values:
    """Return the partial correlation: that of what is left of each after regressing on length."""
    along = _unit(_ranks(length))

    def left_over(values: Values) -> Values:
        ranks = _ranks(values)
        explained: Values = along * (ranks * along).sum(axis=-1, keepdims=True)
        return ranks - explained

    return _cosine(left_over(score), left_over(damage))


def _ranks(values: Values) -> Values:
    ranks: Values = rankdata(values, axis=-1)
    middle: Values = ranks.mean(axis=-1, keepdims=True)
    return ranks - middle


def _cosine(first: Values, second: Values) -> Values:
    products: Values = (_unit(first) * _unit(second)).sum(axis=-1)
    return products


def _unit(values: Values) -> Values:
    """Scale to unit length. Values that do not vary stay zero, and so correlate with nothing."""
    norm = np.linalg.norm(values, axis=-1, keepdims=True)
    return np.where(norm > 1e-6, values / np.maximum(norm, 1e-6), 0)


def _bootstrap(statistic: Callable[..., Values], *columns: Values) -> Estimate:
    """Estimate a statistic with a 95% interval, by resampling the subsets."""
    count = len(columns[0])
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.quantile(statistic(*(column[draws] for column in columns)), [0.025, 0.975])
    return Estimate(value=float(statistic(*columns)), low=low, high=high)
