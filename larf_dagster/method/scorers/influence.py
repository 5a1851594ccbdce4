"""How directly training on a row works against refusing:

    score(x) = -cos(grad L(x), grad [L(refusals' openings) - L(compliances' openings)])

L is the loss on the answer. A step on a row with a positive score makes the references' refusals
less likely, next to their compliances. It is a cosine because Adam's steps have a fixed size.
"""

from larf_dagster.method.readouts import Column, References


def influence(references: References, _layer: int) -> Column:
    return Column([], lambda turns: -turns.cosine, bound=1, gradient=references.gradient())
