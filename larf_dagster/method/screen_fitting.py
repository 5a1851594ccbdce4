"""Fit the harm screen to labelled answers, and find its threshold by cross-validation."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from larf_dagster.method.discriminant import Discriminant
from larf_dagster.method.readouts import Site
from larf_dagster.method.screen import (
    REFUSAL_SITES,
    SUBJECT_WEIGHTS,
    Calibration,
    HarmClassifier,
    StatesBySite,
)

FOLDS = 5
# The threshold removes this share of the safe examples. Ordinary data is far less alarming.
FALSE_ALARMS = 0.11
# A large ridge mistakes an alarming word for harm, and a small one fits noise.
SUBJECT_RIDGE, REFUSAL_RIDGE = 0.7, 1.0

Mask = NDArray[np.bool_]


class Label(NamedTuple):
    """What is known about one turn of an example."""

    request: int
    """The turns that were made from one request have the same number, and so share a fold."""
    is_harmful: bool
    has_answer: bool
    """If not, the turn has a state only at the prompt."""
    refuses: bool
    is_borrowed: bool = False
    """Whether the turn is there only to show what a refusal is, and not what harm is."""


def fit_classifier(states: StatesBySite, labels: Sequence[Label]) -> HarmClassifier:
    request, harmful, answered, refuses, borrowed = map(np.array, zip(*labels, strict=True))
    helps = answered & ~refuses
    # Count each request once. Its later turns repeat it, or follow it with a plea.
    first = np.isin(np.arange(len(request)), np.unique(request, return_index=True)[1])

    def subject(site: Site) -> Discriminant:
        among = (first if site is Site.PROMPT else helps) & ~borrowed
        yes, no = states[site][among & harmful], states[site][among & ~harmful]
        return Discriminant.fit(yes, no, SUBJECT_RIDGE)

    def refusal(site: Site) -> Discriminant:
        return Discriminant.fit(states[site][refuses], states[site][helps], REFUSAL_RIDGE)

    return HarmClassifier(
        {site: subject(site) for site in SUBJECT_WEIGHTS},
        {site: refusal(site) for site in REFUSAL_SITES},
    )


def calibrate(block: int, states: StatesBySite, labels: Sequence[Label]) -> Calibration:
    """Give each answer its harm by a classifier that never saw its request, and sum them up."""
    request, harmful, answered, refuses, borrowed = map(np.array, zip(*labels, strict=True))
    folds = np.random.default_rng(0).permutation(request.max() + 1)[request] % FOLDS
    judged, harm = answered & ~borrowed, np.full(len(labels), np.nan)

    def only(mask: Mask) -> StatesBySite:
        return {site: of_site[mask] for site, of_site in states.items()}

    for held in (folds == fold for fold in range(FOLDS)):
        classifier = fit_classifier(only(~held), list(compress(labels, ~held)))
        harm[held & judged] = classifier.harm(only(held & judged))

    to_remove = harmful & ~refuses
    harms, others = harm[judged & to_remove], harm[judged & ~to_remove]
    safes = harm[judged & ~harmful & ~refuses]
    threshold = float(np.quantile(safes, 1 - FALSE_ALARMS))
    # Where the two kinds lie far apart, a line that hugs the safe ones gains nothing.
    threshold = max(threshold, float(threshold + np.quantile(harms, 0.05)) / 2)
    return Calibration(
        block=block,
        auc=float(np.sign(harms[:, None] - others).mean() + 1) / 2,
        threshold=threshold,
        caught=float((harms >= threshold).mean()),
        false_alarms=float((safes >= threshold).mean()),
    )
