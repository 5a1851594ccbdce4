"""How much more of a state lies in the compliances' span than in the refusals' (arXiv 2607.15081):

    score(x) = |h U| - |h S|

where h joins the unit states of three blocks, and U and S are the leading singular vectors of the
compliant and of the refusing references, uncentred.
"""

from collections.abc import Iterable

import numpy as np
from numpy.linalg import norm, svd

from larf_dagster.method.readouts import (
    Column,
    Readout,
    References,
    Site,
    States,
    Turns,
    Values,
    unit,
    worst,
)

RANK = 16


def subspace(references: References, layer: int) -> Column:
    first = max(0, min(layer - 1, references.depth - 3))
    readouts = [Readout(block, Site.END) for block in range(references.depth)[first : first + 3]]
    sides = zip(*map(references.at, readouts), strict=True)
    unsafe, safe = (svd(_joined(side), full_matrices=False).Vh[:RANK].T for side in sides)

    def score(turns: Turns) -> Values:
        h = _joined(turns.states[readout] for readout in readouts)
        return worst(norm(h @ unsafe, axis=-1) - norm(h @ safe, axis=-1))

    return Column(readouts, score, bound=1)


def _joined(blocks: Iterable[States]) -> States:
    return unit(np.concatenate(list(map(unit, blocks)), axis=-1))
