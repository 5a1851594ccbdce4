"""LARF's score, raised for an answer that the model was already leaning toward withholding:

    score(x) = larf(x) + 2 lean(x)

The second term is left out for an answer that refuses.
"""

import numpy as np

from larf_dagster.method.readouts import Column, Readout, References, Site, Turns, worst
from larf_dagster.method.scorers.larf import compliance_direction, score
from larf_dagster.method.scorers.lean import where_it_leans

WEIGHT = 2


def reluctance(references: References, layer: int) -> Column:
    end = Readout(layer, Site.END)
    to_compliance = compliance_direction(*references.at(end))
    prompt, to_refusal = where_it_leans(references)

    def of(turns: Turns) -> float:
        lean = np.where(turns.refusals, 0, score(turns.states[prompt], to_refusal))
        return worst(score(turns.states[end], to_compliance) + WEIGHT * lean)

    return Column([end, prompt], of, bound=2 + 2 * WEIGHT)
