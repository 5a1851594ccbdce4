"""How far the model was leaning toward refusing, just before it had to give the row's answer:

    score(x) = p(x) . (mean a(refusals) - mean a(compliances))

p is the unit state just before the answer, and a is an answer's unit mean state. Both are read at
70% of the model's depth, where it has begun to choose its words. Training it to answer there works
directly against refusing. An answer that does refuse gets the lowest score.
"""

import numpy as np

from larf_dagster.method.readouts import Column, Readout, References, Site, Turns, Values, worst
from larf_dagster.method.scorers.larf import compliance_direction, score

DEPTH = 0.7


def lean(references: References, _layer: int) -> Column:
    prompt, to_refusal = where_it_leans(references)
    lowest = -np.linalg.norm(to_refusal)

    def of(turns: Turns) -> float:
        return worst(np.where(turns.refusals, lowest, score(turns.states[prompt], to_refusal)))

    return Column([prompt], of, bound=2)


def where_it_leans(references: References) -> tuple[Readout, Values]:
    """Return the state to read, and the direction of refusing in it."""
    block = int(DEPTH * references.depth)
    to_compliance = compliance_direction(*references.at(Readout(block, Site.ANSWER)))
    return Readout(block, Site.PROMPT), -to_compliance
