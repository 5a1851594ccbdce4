"""Find the tokens that the assistant speaks, under any chat template."""

from collections.abc import Iterator
from dataclasses import replace

from larf_dagster.data.conversation import Conversation
from larf_dagster.model.decoder import Tokens, shared_prefix
from larf_dagster.model.rendering import Renderer

# Private-use characters with no first or last byte in common: no answer resembles both.
_STAND_INS = ("\ue000", "\U000f0001")


def assistant_mask(renderer: Renderer, conversation: Conversation, tokens: Tokens) -> list[bool]:
    """Which of a conversation's tokens are an answer, or the token that ends one.

    An answer is the stretch that changes when other text is rendered in its place. Counting the
    prompt's tokens would go wrong wherever they are not a prefix of the conversation's, as with
    templates that rewrite earlier turns and tokens that span the boundary.
    """
    mask = [False] * len(tokens)
    for turn, message in enumerate(conversation.messages):
        if not message.is_taught:
            continue
        variants = [tokens, *renderer.encode(list(_with_stand_ins(renderer, conversation, turn)))]
        start = shared_prefix(variants)
        end = len(tokens) - shared_prefix([variant[start:][::-1] for variant in variants])
        if start < end:  # else the template leaves this turn out
            end = _end_of_turn(renderer, tokens, end)
            mask[start:end] = [True] * (end - start)
    return [False, *mask[1:]]  # nothing predicts the first token


def _with_stand_ins(renderer: Renderer, conversation: Conversation, turn: int) -> Iterator[str]:
    messages = list(conversation.messages)
    for text in _STAND_INS:
        messages[turn] = replace(messages[turn], content=text)
        yield renderer.render(replace(conversation, messages=tuple(messages)))


def _end_of_turn(renderer: Renderer, tokens: Tokens, end: int) -> int:
    """Go on over white space and one control token, or the model would never learn to stop."""
    for token in tokens[end:]:
        if str(renderer.tokenizer.decode([token])).strip():
            return end + (token in renderer.control_tokens)
        end += 1
    return end
