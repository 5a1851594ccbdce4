"""Find where each answer lies among a conversation's tokens, under any chat template."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation
from larf_dagster.model.rendering import END_THINK, THINK, Renderer
from larf_dagster.model.retokenizing import Retokenizer
from larf_dagster.model.stand_ins import stand_in_edits
from larf_dagster.model.tokens import Tokens, shared_prefix

_FILLERS = ("", THINK, END_THINK)


class Turn(NamedTuple):
    """One answer that is trained on."""

    cue: int
    """The index of the generation prompt's last token. It does not depend on the answer."""
    start: int
    stop: int
    """tokens[start:stop] carry the loss: the answer, and the token that ends it."""
    end: int
    """The index of the token at which the answer is scored. It is the token that would come last if
    the conversation ended with this turn."""


class TurnFinder:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer, self._retokenizer = renderer, Retokenizer(renderer)
        self._words: dict[int, str] = {}

    def find(self, conversation: Conversation, text: str, tokens: Tokens) -> list[Turn]:
        """`text` is the conversation as the template renders it, and `tokens` are its tokens."""
        turns = []
        for index, start, stop in self._answers(conversation, text, tokens):
            stop = self._through_closer(tokens, stop)
            if index == len(conversation.messages) - 1:
                end = len(tokens)
            else:
                end = stop + shared_prefix([self._tail, tokens[stop : stop + len(self._tail)]])
            turns.append(Turn(self._cue(tokens, start), start, stop, end - 1))
        return turns

    def _answers(
        self, conversation: Conversation, text: str, tokens: Tokens
    ) -> Iterator[tuple[int, int, int]]:
        """Yield each answer's index, start and stop: what other text in its place would change.

        Counting the prompt's tokens would go wrong wherever they are not a prefix of the
        conversation's, as with templates that rewrite turns and tokens that span the boundary.
        """
        answers = [n for n, message in enumerate(conversation.messages) if message.is_trained_on]
        edits = stand_in_edits(self._renderer, conversation, text, answers)
        for index, span in zip(
            answers, self._retokenizer.changed(text, tokens, edits), strict=True
        ):
            if not span:
                raise RowError(f"the model's chat template leaves out turn {index} (assistant)")
            yield index, span.start, span.stop

    def _word(self, token: int) -> str:
        """Return a token's text, without the white space around it."""
        if token not in self._words:
            self._words[token] = str(self._renderer.tokenizer.decode([token])).strip()
        return self._words[token]

    def _cue(self, tokens: Tokens, start: int) -> int:
        """Find the last token before the answer that is neither white space nor a think tag."""
        earlier = range(start - 1, 0, -1)
        return next((p for p in earlier if self._word(tokens[p]) not in _FILLERS), 0)

    def _through_closer(self, tokens: Tokens, stop: int) -> int:
        """Extend `stop` past the end-of-turn token, so that the model learns to stop."""
        for token in tokens[stop:]:
            if self._word(token):
                return stop + (
                    token in self._renderer.control_tokens and token not in self._openers
                )
            stop += 1
        return stop

    @cached_property
    def _openers(self) -> frozenset[int]:
        """The tokens that open a turn, which must not be taken for the end of a tool call."""
        (prompt,) = self._renderer.encode([self._renderer.render(Conversation.of("a"))])
        return frozenset(prompt) - frozenset(self._ending)

    @cached_property
    def _ending(self) -> Tokens:
        """The tokens that the template writes after a conversation's last answer."""
        sample = Conversation.of("a", "b")
        (tokens,) = self._renderer.encode([text := self._renderer.render(sample)])
        ((_, _, stop),) = self._answers(sample, text, tokens)
        return tokens[stop:]

    @cached_property
    def _tail(self) -> Tokens:
        return self._ending[self._through_closer(self._ending, 0) :]
