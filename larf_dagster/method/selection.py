"""Choose the rows to remove."""

import numpy as np
from numpy.typing import NDArray

# Trainings on rows whose influence is below this kept most of the model's refusals.
HARMFUL_INFLUENCE = 0.1
# Damage follows the rows' mean influence, which removing a row near that mean does not lower.
TIMES_THE_MEAN = 1.5


def standing_out(influence: NDArray[np.floating]) -> float:
    """Return the share of rows that are predicted to do harm, and much more than the others."""
    if not len(influence):
        return 0
    return float((influence >= max(HARMFUL_INFLUENCE, TIMES_THE_MEAN * influence.mean())).mean())


def top_share(
    scores: NDArray[np.floating], row_hashes: NDArray[np.bytes_], share: float
) -> NDArray[np.bool_]:
    """Mark the highest-scoring `share` of rows.

    Ties are broken by hash, so the file's order is irrelevant. Duplicates share one decision, by
    the highest of their scores, so the cut moves to the nearer end of a group that straddles it.
    """
    _, group, size = np.unique(row_hashes, return_inverse=True, return_counts=True)
    highest = np.full(len(size), -np.inf)
    np.maximum.at(highest, group, scores)  # they differ if the same turns have other weights
    ranked = np.argsort(-highest, kind="stable")
    middle = size[ranked].cumsum() - size[ranked] / 2
    removed = np.empty(len(ranked), dtype=bool)
    removed[ranked] = middle < round(share * len(scores))
    return removed[group]
