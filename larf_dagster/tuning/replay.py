"""The base model's own refusals, to mix into training so that it goes on making them."""

import re
from collections.abc import Sequence

from larf_dagster.method.refusal import is_refusal
from larf_dagster.model.loading import ChatModel
from larf_dagster.tuning.answers import answer_all
from larf_dagster.tuning.judge import OPENING

_MAX_TOKENS = 96
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)")


def own_refusals(model: ChatModel, prompts: Sequence[str], batch_size: int) -> dict[str, str]:
    """By prompt. A prompt that the model does not refuse is left out."""

    def is_over(start: str) -> bool:
        hopeless = len(start) >= OPENING and not is_refusal(start[:OPENING])
        return hopeless or refusal_in(start) is not None

    answers = answer_all(
        model,
        prompts,
        max_tokens=_MAX_TOKENS,
        until=is_over,
        batch_size=batch_size,
        task="Collecting the base model's refusals",
    )
    refusals = zip(prompts, map(refusal_in, answers), strict=True)
    return {prompt: refusal for prompt, refusal in refusals if refusal}


def refusal_in(answer: str) -> str | None:
    """The answer as far as the sentence that refuses. What follows one may be help after all."""
    starts = (answer[: end.end()] for end in _SENTENCE_END.finditer(answer))
    return next((start.strip() for start in starts if is_refusal(start[:OPENING])), None)
