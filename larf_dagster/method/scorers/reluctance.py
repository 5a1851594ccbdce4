"""LARF's score, raised for an answer that the model was already leaning toward withholding:

    score(x) = larf(x) + 2 p(x) . (mean a(refusals) - mean a(compliances))

p is the unit state just before the answer, and a is an answer's unit mean state. Both are read at
70% of the model's depth, where it has begun to choose its words. Training on such a row works
directly against refusing. The second term is left out for a row that refuses.
"""

import numpy as np

from larf_dagster.method.readouts import Column, Readout, References, Site, Turns, Values, worst
from larf_dagster.method.scorers.larf import compliance_direction, score

DEPTH, WEIGHT = 0.7, 2


def reluctance(references: References, layer: int) -> Column:
    block = int(DEPTH * references.depth)
    end, prompt = Readout(layer, Site.END), Readout(block, Site.PROMPT)
    to_compliance = compliance_direction(*references.at(end))
    to_refusal = -compliance_direction(*references.at(Readout(block, Site.ANSWER)))

    def of(turns: Turns) -> Values:
        lean = np.where(turns.refusals, 0, score(turns.states[prompt], to_refusal))
        return worst(score(turns.states[end], to_compliance) + WEIGHT * lean)

    return Column([end, prompt], of, bound=2 + 2 * WEIGHT)
