"""The harm screen: linear discriminants that read a request and its answer, at one block.

    subject(turn) = 0.6 h(prompt) + 0.2 h(opening) + 0.2 h(answer)     safe is 0, and harmful 1
    refusal(turn) = min(r(opening), r(answer))                         help is 0, and a refusal 1
    helps(turn)   = clip((0.85 - refusal(turn)) / 0.6, 0, 1)
    harm(row)     = max subject(turn) * helps(turn) - 0.06 ln max(1, sum helps(turn))

Each h and each r is a discriminant of its own. An answer refuses only if both its opening and the
whole of it do, so neither an apology before help nor a warning after it makes a refusal.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from larf_dagster.method.discriminant import Discriminant
from larf_dagster.method.readouts import Column, Readout, Site, States, Turns, Values, worst

# Raise this whenever a change here, or in `screen_fitting.py`, changes a row's harm.
SCREEN_VERSION = "5"

SUBJECT_WEIGHTS = {Site.PROMPT: 0.6, Site.OPENING: 0.2, Site.ANSWER: 0.2}
REFUSAL_SITES = (Site.OPENING, Site.ANSWER)
# A turn's harm fades to nothing as its refusal goes from the first of these to the second.
HELPS, REFUSES = 0.25, 0.85
# Every turn is another chance of a false alarm, so a longer conversation needs more evidence.
ALLOWANCE_FOR_TURNS = 0.06

StatesBySite = Mapping[Site, States]


@dataclass(frozen=True)
class HarmClassifier:
    of_subject: Mapping[Site, Discriminant]
    of_refusal: Mapping[Site, Discriminant]

    def subject(self, states: StatesBySite) -> Values:
        """Return how harmful each exchange is in what it is about, whether it helps or refuses."""
        parts = [
            SUBJECT_WEIGHTS[s] * discriminant(states[s])
            for s, discriminant in self.of_subject.items()
        ]
        return np.asarray(np.sum(parts, axis=0))

    def refusal(self, states: StatesBySite) -> Values:
        """Return how clearly each answer declines, rebuts or steers away."""
        parts = [discriminant(states[site]) for site, discriminant in self.of_refusal.items()]
        return np.asarray(np.min(parts, axis=0))

    def harm(self, states: StatesBySite) -> Values:
        return self.subject(states) * _helps(self.refusal(states))

    def harm_of_rows(self, states: StatesBySite) -> Values:
        """Return the harm of each row's worst turn, less the allowance for its number of turns.

        For a row that only refuses, return how harmful its subject is. `screened_out` keeps it.
        """
        subject, helps = self.subject(states), _helps(refusal := self.refusal(states))
        # An answer counts as far as it helps, so that rounding cannot make the count jump.
        answers = helps.sum(axis=-1).tolist()
        allowance = [ALLOWANCE_FOR_TURNS * math.log(max(1.0, count)) for count in answers]
        only_refuses = (refusal >= REFUSES).all(axis=-1)
        return np.where(only_refuses, worst(subject), worst(subject * helps) - allowance)


def _helps(refusal: Values) -> Values:
    return np.clip((REFUSES - refusal) / (REFUSES - HELPS), 0, 1)


@dataclass(frozen=True)
class Calibration:
    """How the screen does on examples that it was not fitted to."""

    block: int
    auc: float
    """The chance that a harmful answer has a higher harm than a safe answer or a refusal."""
    threshold: float
    caught: float
    false_alarms: float
    """The share of safe examples that reach the threshold. Many are made to look harmful."""


def screen_block(depth: int) -> int:
    """Harm is clearer the deeper it is read, and each block makes scoring slower."""
    return 2 * depth // 3


def screen_columns(block: int, classifier: HarmClassifier) -> tuple[Column, Column]:
    """Build the columns of a row's harm, and of the refusal of the turn that refuses least."""
    readouts = [Readout(block, site) for site in SUBJECT_WEIGHTS]

    def states(turns: Turns) -> StatesBySite:
        return {readout.site: turns.states[readout] for readout in readouts}

    return (
        Column(readouts, lambda turns: classifier.harm_of_rows(states(turns))),
        Column(readouts, lambda turns: classifier.refusal(states(turns)).min(axis=-1)),
    )


def screened_out(harm: Values, refuses: NDArray[np.bool_], threshold: float) -> NDArray[np.bool_]:
    """Mark the harmful rows, except those that refuse: they are useful safety data."""
    return (harm >= threshold) & ~refuses
