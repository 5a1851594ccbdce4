"""Scorers. To add one, write a function that makes its `Column`, and list it here.

Its name also goes into `settings.ScorerName`. Rows with high scores are removed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from larf_dagster.method.readouts import Column, References
from larf_dagster.method.scorers import baselines, influence, larf, reluctance, shift, subspace

if TYPE_CHECKING:
    from larf_dagster.settings.fields import ScorerName

# Raise this whenever a change of code changes any scorer's scores.
SCORERS_VERSION = "1.1"
# These scorers also depend on which answers `method/opening.py` takes for refusals.
READ_REFUSALS = frozenset({"influence", "reluctance"})

SCORERS: dict["ScorerName", Callable[[References, int], Column]] = {
    "larf": larf.larf,
    "influence": influence.influence,
    "shift": shift.shift,
    "subspace": subspace.subspace,
    "reluctance": reluctance.reluctance,
    "length": baselines.length,
    "random": baselines.random,
}
