"""Tokenize conversations as the model will read them."""

from dataclasses import dataclass

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation
from larf_dagster.model.fitting import Fitted, fit
from larf_dagster.model.framing import Framing
from larf_dagster.model.rendering import Renderer
from larf_dagster.model.tokens import Tokens
from larf_dagster.model.turns import Turn, TurnFinder

# Text with more characters for each allowed token is refused untokenized, which saves gigabytes.
_MOST_CHARACTERS_A_TOKEN = 200


@dataclass(frozen=True)
class Encoded:
    conversation: Conversation
    fitted: Fitted
    tokens: Tokens
    turns: list[Turn]


class Encoder:
    def __init__(self, renderer: Renderer, max_tokens: int) -> None:
        self._renderer, self._max_tokens = renderer, max_tokens
        self._turns, self._framing = TurnFinder(renderer), Framing(renderer)

    def encode(self, conversation: Conversation) -> Encoded:
        """Tokenize a conversation. Raise if it is too long: truncating would lose its answer."""
        fitted, limit = fit(self._renderer, conversation), self._max_tokens
        if conversation.desirable is False:  # it is kept unscored, whatever its length
            return Encoded(conversation, fitted, [], [])
        if (size := len(fitted.text)) > _MOST_CHARACTERS_A_TOKEN * limit:
            raise RowError(f"too long: {size:,} characters, and the limit is {limit:,} tokens")
        (tokens,) = self._renderer.encode([fitted.text])
        if (size := len(tokens) + self._framing.adds_stop) > limit:
            raise RowError(f"too long: {size:,} tokens, and the limit is {limit:,}")
        turns = self._turns.find(fitted.conversation, fitted.text, tokens)
        return Encoded(
            conversation, fitted, *self._framing.with_stops(fitted.conversation, tokens, turns)
        )
