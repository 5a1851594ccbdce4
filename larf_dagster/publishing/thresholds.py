"""Count what other thresholds would remove, in the same way as the report's verdict counts."""

from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.filtering.decisions import REVIEWED
from larf_dagster.store.tables import Table

_FEWEST_DIGITS, _USUAL_DIGITS, _MOST_DIGITS = 4, 6, 10


class Cut(NamedTuple):
    threshold: str
    """The threshold as it is shown. Given as `--threshold`, this text has the same result."""
    removed: int
    """The rows that are removed for their score, and not by the harm screen or a review."""
    kept: int
    is_current: bool = False
    """Whether this is what the version did. With `--drop`, it may have left tied rows in."""


class Thresholds:
    def __init__(self, decisions: Table) -> None:
        def says(start: str) -> NDArray[np.bool_]:
            return decisions.array("reason", lambda text: pc.starts_with(text.fill_null(""), start))

        scores, kept = decisions.array("score"), decisions.equals("status", "kept")
        is_scored = np.isfinite(scores)
        by_score = decisions.equals("status", "removed") & says("score ")
        self._kept, self._removed = int(kept.sum()), int(by_score.sum())
        self._all = np.sort(scores[is_scored])
        self._movable = np.sort(scores[is_scored & (by_score | (kept & ~says(REVIEWED["keep"])))])

    def at_share(self, share: float) -> Cut:
        """Return the cut that about this share of the scored rows reach."""
        lowest = self._all[-max(1, round(share * len(self._all)))]
        text = self._shortened(float(lowest), _USUAL_DIGITS)
        removed = _reaching(self._movable, float(text))
        return Cut(text, removed, self._kept + self._removed - removed)

    def current(self, threshold: float) -> Cut:
        text = f"{threshold:.{_USUAL_DIGITS}g}"
        if float(text) != threshold:
            text = self._shortened(threshold, _MOST_DIGITS)
        return Cut(text, self._removed, self._kept, is_current=True)

    def decided_otherwise(self, threshold: float) -> int:
        """Count the rows that reach the threshold, and that the screen or a review decided."""
        return _reaching(self._all, threshold) - _reaching(self._movable, threshold)

    def tied(self, threshold: float) -> int:
        """Count the rows that reach the version's threshold, and were kept to keep to `drop`."""
        return max(0, _reaching(self._movable, threshold) - self._removed)

    def _shortened(self, threshold: float, most_digits: int) -> str:
        """Round down to as few digits as the same rows reach, or else to `most_digits`."""
        for digits in range(_FEWEST_DIGITS, most_digits + 1):
            short = float(Context(digits, ROUND_FLOOR).create_decimal(repr(threshold)))
            if _reaching(self._all, short) == _reaching(self._all, threshold):
                break
        return f"{short:.{_MOST_DIGITS}g}"


def _reaching(ranked: NDArray[np.floating], threshold: float) -> int:
    return int(len(ranked) - np.searchsorted(ranked, threshold))
