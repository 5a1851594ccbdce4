"""What the report shows about the scores: two charts, and what other thresholds would remove."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from larf_dagster.basics.drawing import RED
from larf_dagster.publishing import charts
from larf_dagster.publishing.inline_svg import inline_svg, svg_offset
from larf_dagster.store.tables import Table

_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)
_SLIDER_STEPS = 200


@dataclass(frozen=True)
class Distribution:
    scored: int
    mean: float
    kept_mean: float
    """The mean score of the rows that were kept."""
    histogram: str
    """The chart, as an SVG element."""
    cuts: list[tuple[float, int]]
    """A few thresholds, each with the number of rows that it would remove."""
    slider: list[tuple[float, int, float]]
    """Each step's threshold, the rows that it would remove, and its position on the histogram."""
    scatter: str | None
    """Score against length, or None for an old version that has no `answer_tokens` column."""
    dots: int
    correlation: float | None
    """Spearman's correlation of score and length, or None if either is constant or unknown."""


def describe_scores(decisions: Table, threshold: float | None) -> Distribution:
    scores = charts.scored_column(decisions, "score")
    ranked, kept = np.sort(scores), scores[~charts.is_removed(decisions)]

    def cut(share: float) -> tuple[float, int]:
        """Return a threshold that removes about this share of the rows, and their exact number."""
        lowest = ranked[-max(1, round(share * len(ranked)))]
        return float(lowest), int(len(ranked) - np.searchsorted(ranked, lowest))

    figure = charts.score_histogram(decisions, threshold)
    axes = figure.axes[0]
    # report.js moves this line with the slider, starting from the left end of the axis.
    left, _ = axes.set_xlim(axes.get_xlim())
    axes.axvline(left, color=RED, gid="trial", clip_on=False, in_layout=False)
    histogram = inline_svg(figure, "A histogram of the scores")
    steps = dict.fromkeys(cut(step / _SLIDER_STEPS) for step in range(_SLIDER_STEPS, 0, -1))

    scatter = correlation = None
    if "answer_tokens" in decisions.schema.names:
        description = "Each row's score against the length of its answer"
        scatter = inline_svg(charts.score_against_length(decisions), description)
        lengths = charts.scored_column(decisions, "answer_tokens")
        if np.ptp(scores) and np.ptp(lengths):
            correlation = float(spearmanr(scores, lengths).statistic)
    return Distribution(
        scored=len(scores),
        mean=float(scores.mean()),
        kept_mean=float(kept.mean()) if len(kept) else 0,
        histogram=histogram,
        cuts=list(dict.fromkeys(map(cut, _SHARES))),
        slider=[(value, rows, svg_offset(figure, value)) for value, rows in steps],
        scatter=scatter,
        dots=min(len(scores), charts.MOST_DOTS),
        correlation=correlation,
    )
