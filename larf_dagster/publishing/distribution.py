"""What the report shows about the scores: two charts, and what other thresholds would remove."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from larf_dagster.basics.drawing import RED
from larf_dagster.publishing import charts
from larf_dagster.publishing.inline_svg import inline_svg, svg_offset
from larf_dagster.publishing.thresholds import Cut, Thresholds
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
    threshold: str | None
    """The version's threshold in few digits, or None if it has none."""
    decided_otherwise: int
    """The number of rows that reach it, and that the harm screen or a review decided."""
    tied: int
    """The number of rows that reach it, and that were kept because of a tie."""
    cuts: list[Cut]
    """A few thresholds, the highest first, with the version's own among them."""
    slider: list[tuple[str, int, int, float]]
    """Each step's threshold, its rows removed and kept, and its position on the histogram."""
    scatter: str | None
    """Score against length, or None for an old version that has no `answer_tokens` column."""
    dots: int
    correlation: float | None
    """Spearman's correlation of score and length, or None if either is constant or unknown."""


def describe_scores(decisions: Table, threshold: float | None) -> Distribution:
    scores = charts.scored_column(decisions, "score")
    kept, thresholds = scores[~charts.is_removed(decisions)], Thresholds(decisions)
    cuts = list(dict.fromkeys(map(thresholds.at_share, _SHARES)))
    current = None if threshold is None else thresholds.current(threshold)
    if current:
        others = [
            cut for cut in cuts if cut.threshold != current.threshold and cut.kept != current.kept
        ]
        cuts = sorted([current, *others], key=lambda cut: -float(cut.threshold))

    figure = charts.score_histogram(decisions, threshold)
    axes = figure.axes[0]
    # report.js moves this line with the slider, starting from the left end of the axis.
    left, _ = axes.set_xlim(axes.get_xlim())
    axes.axvline(left, color=RED, gid="trial", clip_on=False, in_layout=False)
    histogram = inline_svg(figure, "A histogram of the scores")
    shares = (step / _SLIDER_STEPS for step in range(_SLIDER_STEPS, 0, -1))
    steps = dict.fromkeys(map(thresholds.at_share, shares))

    scatter = correlation = None
    if "answer_tokens" in decisions.schema.names:
        description = "Each row's score against the length of its answer"
        scatter = inline_svg(charts.score_against_length(decisions), description)
        lengths = charts.scored_column(decisions, "answer_tokens")
        if np.ptp(scores) and np.ptp(lengths):
            # SciPy's own function would add half a second of imports to a run.
            correlation = float(pd.DataFrame({0: scores, 1: lengths}).corr("spearman").iat[0, 1])
    return Distribution(
        scored=len(scores),
        mean=float(scores.mean()),
        kept_mean=float(kept.mean()) if len(kept) else 0,
        histogram=histogram,
        threshold=current.threshold if current else None,
        decided_otherwise=0 if threshold is None else thresholds.decided_otherwise(threshold),
        tied=0 if threshold is None else thresholds.tied(threshold),
        cuts=cuts,
        slider=[(*cut[:3], svg_offset(figure, float(cut.threshold))) for cut in steps],
        scatter=scatter,
        dots=min(len(scores), charts.MOST_DOTS),
        correlation=correlation,
    )
