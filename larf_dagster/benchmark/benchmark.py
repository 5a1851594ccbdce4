"""Run the arms, seed by seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean

import numpy as np
import pyarrow as pa

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import note, progress
from larf_dagster.benchmark.arms import UNFILTERED, Arm, ScoresByHash
from larf_dagster.benchmark.pools import Pools
from larf_dagster.benchmark.results import ArmResult, sum_up
from larf_dagster.benchmark.trials import TrialResult, Trials
from larf_dagster.calibration.columns import Columns
from larf_dagster.filtering.scores import ColumnCaches
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example
from larf_dagster.settings.fields import Settings
from larf_dagster.store.database import Database

BASE = "base model"


@dataclass(frozen=True)
class Benchmark:
    pools: Pools
    scores: ScoresByHash
    harm_threshold: float | None
    trials: Trials
    settings: Settings

    def run(self, arms: Sequence[Arm], every_seed: bool) -> list[ArmResult]:
        """Run every arm with the first seed before running any with the second."""
        first = min(self.pools.by_seed)
        plan = [
            (arm, seed, self._rows(arm, seed))
            for seed in self.pools.by_seed
            for arm in arms
            if seed == first or every_seed or arm.is_main
        ]
        base = {first: self.trials.run([], self.settings)}
        by_seed: dict[str, dict[int, TrialResult]] = {arm.name: {} for arm in arms}
        for number, (arm, seed, rows) in enumerate(plan, 1):
            note(f"Trial {number} of {len(plan)}: {arm.name}, seed {seed}")
            replay = self.settings.replay if arm.replay else 0.0
            settings = self.settings.model_copy(update={"seed": seed, "replay": replay})
            by_seed[arm.name][seed] = self.trials.run(rows, settings)

        targets = [len(example.targets) for example in self.trials.held_out]
        results = [sum_up(BASE, 0, base, {}, None, targets)]
        for arm in arms:
            size = fmean(len(rows) for planned, _, rows in plan if planned is arm)
            baselines = {name: by_seed[name] for name in arm.baselines if name in by_seed}
            unfiltered = by_seed.get(UNFILTERED) if arm.name != UNFILTERED else None
            results.append(
                sum_up(arm.name, size, by_seed[arm.name], baselines, unfiltered, targets)
            )
        return results

    def _rows(self, arm: Arm, seed: int) -> list[Example]:
        pool = self.pools.everything if arm.only else self.pools.by_seed[seed]
        if not (chosen := arm.choose(pool, self.scores, self.settings.drop, self.harm_threshold)):
            raise InputError(f"The arm {arm.name} has no rows: change --drop or --rows.")
        return list(map(Example.of, chosen))


def score_pools(
    model: ChatModel, pools: Pools, columns: Columns, settings: Settings, database: Database
) -> ScoresByHash:
    """Compute every scorer's column and the screen's in one forward pass, using the cache."""
    samples, caches = pools.everything, ColumnCaches(columns, database)
    hashes = pa.array([sample.tokens_hash for sample in samples])
    values = caches.look_up([hashes])
    has_gap = np.logical_or.reduce(np.isnan([*values.values()]))
    if unscored := list(compress(samples, has_gap)):
        tokens = sum(len(sample.tokens) for sample in unscored)
        with progress(f"Scoring {len(unscored):,} rows", tokens) as advance:
            caches.fill(values, [unscored], model, settings, advance)
        values = caches.look_up([hashes])
    if np.isnan([*values.values()]).any():
        raise InputError("The model's activations overflowed: try another --dtype or --device.")
    rows = [sample.row_hash for sample in samples]
    return {name: dict(zip(rows, v.tolist(), strict=True)) for name, v in values.items()}
