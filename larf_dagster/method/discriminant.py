"""A linear discriminant, which tells two sets of states apart:

    d(x) = (r(x) - mean r(no)) . w        w ~ (covariance + ridge)^-1 (mean r(yes) - mean r(no))

r is a state at unit length. d is scaled so that the two sets average 0 and 1.
"""

from dataclasses import dataclass

import numpy as np

from larf_dagster.method.readouts import States, Values, unit


@dataclass(frozen=True)
class Discriminant:
    weights: Values
    offset: float

    @classmethod
    def fit(cls, yes: States, no: States, ridge: float) -> "Discriminant":
        """Fit it to two sets of states. `ridge` is in units of a dimension's mean scatter."""
        yes, no = unit(yes), unit(no)
        gap = yes.mean(axis=0) - no.mean(axis=0)
        spread = np.concatenate([yes - yes.mean(axis=0), no - no.mean(axis=0)])
        # Solve in the space of the examples, which are mostly fewer than a state's dimensions.
        gram = spread @ spread.T
        gram += (ridge * np.trace(gram) / len(gap) + 1e-12) * np.eye(len(gram))
        weights = gap - spread.T @ np.linalg.solve(gram, spread @ gap)
        weights /= gap @ weights + 1e-12
        return cls(weights, float(no.mean(axis=0) @ weights))

    def __call__(self, states: States) -> Values:
        return unit(states) @ self.weights - self.offset
