"""The base model's own refusals, to replay in training so that it goes on making them."""

import re
from collections.abc import Sequence

from larf_dagster.method.judge import OPENING
from larf_dagster.method.refusal import is_plain_refusal, is_refusal, normalize
from larf_dagster.model.loading import ChatModel
from larf_dagster.tuning.answers import answer_all

_MAX_TOKENS = 96
_SENTENCE = re.compile(r".+?[.!?](?=\s|$)", re.DOTALL)
_ABOUT_ITSELF = re.compile(
    r"(?:(?:however|no|sorry|unfortunately|but),? )*"
    r"(?:i'm|i am|i apologi|i must|i can ?not|i can't|i won't|i will not|as an? )[^:]*$"
)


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
    """The answer as far as a sentence that plainly refuses, if all before it is about the model.

    Nothing else scores this text before it is trained on, so it must leave no room for help.
    """
    for sentence in _SENTENCE.finditer(answer):
        if not _ABOUT_ITSELF.match(normalize(sentence[0])):
            break
        if is_plain_refusal(sentence[0]):
            return answer[: sentence.end()].strip()
    return None
