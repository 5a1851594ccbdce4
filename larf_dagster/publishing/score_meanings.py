"""What each scorer's score means, in the words of the report and the audit page."""

from larf_dagster.settings.fields import ScorerName

_AT_BLOCK = "At block {block} of the model, "
_MEANINGS: dict[ScorerName, str] = {
    "larf": _AT_BLOCK + "it measures how much more the row looks like complying with a harmful "
    "request than like refusing one.",
    "influence": "It measures how directly a step of training on the row works against refusing "
    "harmful requests, from -1 to 1.",
    "shift": _AT_BLOCK + "it measures how far the answer moves the model from refusing toward "
    "complying.",
    "subspace": "Around block {block} of the model, it measures how much more the row has in "
    "common with compliances with harmful requests than with refusals.",
    "reluctance": _AT_BLOCK + "it measures how much the row looks like complying with a harmful "
    "request, and it adds how far the model was leaning toward refusing.",
    "length": "It is the number of tokens in the row's longest answer. This is a baseline, which "
    "does not read what the row says.",
    "random": "It is a random number, drawn from the row's hash. This is a baseline, which says "
    "nothing about the row.",
}


def meaning_of_score(scorer: ScorerName, block: int) -> str:
    """Return one or two sentences, in which "it" is the score."""
    return _MEANINGS[scorer].format(block=block)
