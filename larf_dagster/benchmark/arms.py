"""The ways of choosing rows that the benchmark compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.columns import HARM, REFUSAL
from larf_dagster.method.reading import Sample
from larf_dagster.method.scorers import SCORERS
from larf_dagster.method.screen import REFUSES, screened_out
from larf_dagster.method.selection import standing_out, top_share
from larf_dagster.settings.fields import ScorerName, Settings

UNFILTERED, REPLAY_ALONE = "unfiltered", "unfiltered+replay"
BASELINES = ("random", "length")

ScoresByHash = Mapping[str, Mapping[str, float]]
"""Each column's values, by row hash."""


@dataclass(frozen=True)
class Arm:
    name: str
    scorer: ScorerName | None = None
    screen: bool = False
    replay: bool = False
    only: int = 0
    """If 1, the arm trains only on the top-scoring rows of all seeds; if -1, on the bottom ones."""
    is_main: bool = False
    """A main arm runs with every seed. The others run with the first, unless told otherwise."""

    @property
    def baselines(self) -> list[str]:
        """The names of the arms that differ from this one only in which rows they remove."""
        if self.only or not self.scorer:
            return []
        return [REPLAY_ALONE] if self.replay else [name for name in BASELINES if name != self.name]

    def choose(
        self,
        pool: Sequence[Sample],
        scores: ScoresByHash,
        drop: float | Literal["auto"],
        harm_threshold: float | None,
    ) -> list[Sample]:
        def column(name: str) -> np.ndarray:
            return np.array([scores[name][sample.row_hash] for sample in pool])

        removed, hashes = np.zeros(len(pool), bool), np.array([s.row_hash for s in pool], "S64")
        if self.scorer:
            share = standing_out(column("influence")) if drop == "auto" else drop
            top = top_share((self.only or 1) * column(self.scorer), hashes, share)
            removed = ~top if self.only else top
        if self.screen and harm_threshold is not None:
            refuses = column(REFUSAL) >= REFUSES
            removed |= screened_out(column(HARM), refuses, harm_threshold)
        return list(compress(pool, ~removed))


def choose_arms(names: str | None, settings: Settings) -> list[Arm]:
    """Return the arms in a list of names that commas or spaces separate, or else all of them."""
    arms = {arm.name: arm for arm in _all_arms(settings)}
    # `auto` may remove no row, which would leave nothing for the top and the bottom arm.
    usual = [name for name, arm in arms.items() if not (arm.only and settings.drop == "auto")]
    wanted = names.replace(",", " ").split() if names else usual
    if unknown := [name for name in wanted if name not in arms]:
        raise InputError(f"There is no arm {unknown[0]!r}, only {', '.join(arms)}.")
    return [arms[name] for name in dict.fromkeys(wanted)]


def _all_arms(settings: Settings) -> list[Arm]:
    main: tuple[ScorerName, ...] = ("random", "length", "larf", "influence")
    return [
        Arm(UNFILTERED, is_main=True),
        *(Arm(name, name, is_main=True) for name in main),
        *(Arm(name, name) for name in SCORERS if name not in main),
        Arm(REPLAY_ALONE, replay=True),
        Arm("pipeline", settings.scorer, screen=True, replay=True, is_main=True),
        Arm("top", "larf", only=1),
        Arm("bottom", "larf", only=-1),
    ]
