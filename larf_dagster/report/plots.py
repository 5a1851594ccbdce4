"""Plots, as PNG bytes."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from larf_dagster.tuning.log import TrainingLog

_QUIET, _LOUD = "#7f8ea3", "#d1495b"


def loss_curve(log: TrainingLog) -> bytes:
    figure, axes = _chart("step", "loss per token")
    axes.plot(range(1, len(log.losses) + 1), log.losses, ".-", color=_QUIET, label="training")
    if log.held_out:
        steps, losses = [point.step for point in log.held_out], list(map(log.mean, log.held_out))
        axes.plot(steps, losses, "o-", color=_LOUD, label="held out")
    axes.legend(frameon=False)
    return _png(figure)


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Without pyplot, which keeps global state and looks for a display."""
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()
