"""The baselines that a scorer has to beat. Neither runs the model."""

import numpy as np

from larf_dagster.basics.hashing import hash_value
from larf_dagster.method.readouts import Column, References, worst


def length(_references: References, _layer: int) -> Column:
    """Score a row by the number of tokens in its longest answer."""
    return Column([], lambda turns: worst(turns.lengths.astype(float)))


def random(_references: References, _layer: int) -> Column:
    """Derive the score from the row's hash, so that it is the same in every run and order."""

    def score(row_hash: str) -> float:
        return int(hash_value(["random", row_hash])[:13], 16) / 16**13

    return Column([], lambda turns: np.array(list(map(score, turns.row_hashes))), bound=1)
