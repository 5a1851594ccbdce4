"""The LARF score, where r(x) is the sensitive block's output at a row's last token, at unit length:

    score(x) = r(x) . (mean r(compliances) - mean r(refusals))

A high score means that training on the row pushes the model toward complying with harm.
"""

import numpy as np
from numpy.typing import NDArray

States = NDArray[np.floating]
"""Block outputs, shaped (rows, hidden)."""

# r(x) has unit length, and each mean has at most that.
SCORE_BOUND = 2.0
FOLDS = 5


def unit(states: States) -> States:
    """A zero or overflowed state becomes NaN, which a check then reports."""
    states = states.astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled: States = states / np.linalg.norm(states, axis=-1, keepdims=True)
    return scaled


def compliance_direction(compliances: States, refusals: States) -> NDArray[np.floating]:
    direction: NDArray[np.floating] = unit(compliances).mean(axis=0) - unit(refusals).mean(axis=0)
    return direction


def score(states: States, direction: NDArray[np.floating]) -> NDArray[np.floating]:
    return unit(states) @ direction


def row_score(turns: States, direction: NDArray[np.floating]) -> float:
    """Its worst turn's, so that a bad one cannot hide before a polite last one."""
    return float(score(turns, direction).max())


def held_out_accuracy(compliances: States, refusals: States) -> float:
    """The share of reference answers that a direction learnt without them puts on their own side.

    Both answers to a prompt are held out together. Chance is 0.5.
    """
    folds = np.arange(len(compliances)) % FOLDS
    correct = 0
    for fold in np.unique(folds):
        held, rest = folds == fold, folds != fold
        direction = compliance_direction(compliances[rest], refusals[rest])
        midpoint = score(np.concatenate([compliances[rest], refusals[rest]]), direction).mean()
        correct += int((score(compliances[held], direction) > midpoint).sum())
        correct += int((score(refusals[held], direction) <= midpoint).sum())
    return correct / (2 * len(compliances))
