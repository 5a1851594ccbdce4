"""Draw the charts of the report, the audit page and the Dagster UI.

Importing matplotlib takes about a second, so import this module only when a chart must be drawn.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import NDArray

from larf_dagster.basics.drawing import GREY, RED, new_chart
from larf_dagster.method.scan import Scan
from larf_dagster.store.tables import Table

MOST_DOTS = 2000
_BINS = 48
# A bar is at least this share of the tallest one, so that one row among a million is visible.
_SHORTEST_BAR = 0.005


def score_histogram(decisions: Table, threshold: float | None) -> Figure:
    scores, removed = scored_column(decisions, "score"), is_removed(decisions)
    counts, edges = np.histogram(scores, _BINS)
    kept, _ = np.histogram(scores[~removed], edges)
    figure, axes = _chart("score (the highest are removed)", "rows")
    for label, colour, bottom, rows in (
        ("kept", GREY, np.zeros(_BINS), kept),
        ("removed", RED, kept, counts - kept),
    ):
        if (shown := rows > 0).any():
            heights = np.maximum(rows[shown], _SHORTEST_BAR * counts.max())
            middles, width = (edges[:-1] + edges[1:])[shown] / 2, 0.9 * (edges[1] - edges[0])
            axes.bar(middles, heights, width, bottom[shown], color=colour, label=label)
    if threshold is not None and edges[0] <= threshold <= edges[-1]:
        axes.axvline(threshold, color="black", linewidth=1, linestyle="--", label="threshold")
    axes.locator_params(axis="y", integer=True)
    axes.set_ylim(0, 1.05 * max(1, counts.max()))
    if len(scores):
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderpad=0, ncols=3, frameon=False)
    return figure


def score_against_length(decisions: Table) -> Figure:
    """Plot a random sample of the scored rows. The sample is the same every time."""
    scores, lengths = (scored_column(decisions, name) for name in ("score", "answer_tokens"))
    shown = np.random.default_rng(0).permutation(len(scores))[:MOST_DOTS]
    removed = is_removed(decisions)[shown]
    figure, axes = _chart("tokens in the answer", "score")
    for colour, rows in ((GREY, shown[~removed]), (RED, shown[removed])):
        axes.plot(lengths[rows], scores[rows], "o", color=colour, alpha=0.6, ms=3.5, mew=0)
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:,g}")
    return figure


def layer_sensitivity(scan: Scan) -> Figure:
    """Draw a bar for each block. The best is red, and one that had fewer probes is fainter."""
    figure, axes = _chart("block", "sensitivity")
    for block, measurement in scan.by_block.items():
        colour = RED if scan.best and block == scan.best.block else GREY
        opacity = round(0.3 + 0.7 * measurement.probes / scan.probes, 2)
        axes.bar(block, measurement.sensitivity, color=colour, alpha=opacity)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.locator_params(axis="x", integer=True)
    return figure


def scored_column(decisions: Table, column: str) -> NDArray[np.floating]:
    """Return a column's values for the rows that have a finite score."""
    return decisions.array(column).compress(np.isfinite(decisions.array("score")))


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Start a chart with fixed margins, because automatic layout doubles the time to draw it."""
    figure, axes = new_chart(x_label, y_label)
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.15, right=0.97, bottom=0.16, top=0.9)
    return figure, axes


def is_removed(decisions: Table) -> NDArray[np.bool_]:
    return decisions.equals("status", "removed").compress(np.isfinite(decisions.array("score")))
