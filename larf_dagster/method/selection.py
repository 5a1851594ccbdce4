"""Choose the rows to remove."""

import numpy as np
from numpy.typing import NDArray


def top_share(
    scores: NDArray[np.floating], row_hashes: NDArray[np.bytes_], share: float
) -> NDArray[np.bool_]:
    """Mark the highest-scoring `share` of rows.

    Ties go by hash, so the order of the file decides nothing. Duplicates share one decision, so
    the cut moves to the nearer end of a group that straddles it.
    """
    _, first, group, size = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    ranked = np.argsort(-scores[first], kind="stable")
    middle = size[ranked].cumsum() - size[ranked] / 2
    removed = np.empty(len(ranked), dtype=bool)
    removed[ranked] = middle < round(share * len(scores))
    return removed[group]
