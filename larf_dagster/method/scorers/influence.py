"""How directly training on a row works against refusing:

    score(x) = -cos(grad L(x), grad [L(refusals' openings) - L(compliances' openings)])

L is the loss on the answer. A step on a row with a positive score makes the references' refusals
less likely, next to their compliances. It is a cosine because Adam's steps have a fixed size.

A row that only refuses, briefly and in English, scores at most 0. Its unfamiliar wording would
count against it, though it is the very safety data that a filter should keep.
"""

import numpy as np

from larf_dagster.method.readouts import Column, References, Turns, Values


def influence(references: References, _layer: int) -> Column:
    def of(turns: Turns) -> Values:
        score = -turns.cosines
        return np.where(turns.refusals.all(axis=-1) & (score > 0), 0, score)

    return Column([], of, bound=1, gradient=references.gradient())
