"""Mend two gaps that some chat templates leave around an answer: its header, and its stop token.

Both are found by rendering sample conversations, so no template is known by name.
"""

from dataclasses import replace
from functools import cached_property

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation, Message, ToolCall
from larf_dagster.model.rendering import Renderer
from larf_dagster.model.tokens import Tokens
from larf_dagster.model.turns import Turn

_ANSWER = "qzjx"
_EXCHANGE = Conversation.of("a", _ANSWER)
_CALL = Message("assistant", "", tool_calls=(ToolCall("f", {}),))


class Framing:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    @cached_property
    def header(self) -> str:
        """The control tokens between the generation prompt and an answer, which few templates have.

        gpt-oss's prompt stops before the name of a channel. Left there, the model reasons first,
        and nothing that it says follows the tokens that an answer follows in training.
        """
        prompt = self._rendered(Conversation.of("a"), as_prompt=True)
        before, answer, _ = self._rendered(_EXCHANGE).partition(_ANSWER)
        gap = before.removeprefix(prompt)
        is_continued = answer and before.startswith(prompt)
        has_prompt = prompt != self._rendered(Conversation.of("a"))
        return gap if is_continued and has_prompt and self._renderer.control_token_in(gap) else ""

    @cached_property
    def odd_stop(self) -> int | None:
        """The token after an earlier answer, or None if that also follows the last one, as usual.

        gpt-oss and OLMo 3 close the last answer with a token of its own. GLM closes no turn: it
        stops by writing the token that opens the next one.
        """
        continued = replace(_EXCHANGE, messages=(*_EXCHANGE.messages, Message("user", "b")))
        token = self._control_token(self._rendered(continued).partition(_ANSWER)[2])
        return None if token == self._after_last else token

    @property
    def adds_stop(self) -> bool:
        """Whether the template leaves the last answer open, so that a token is added after it."""
        return self.odd_stop is not None and self._after_last is None

    def with_stops(
        self, conversation: Conversation, tokens: Tokens, turns: list[Turn]
    ) -> tuple[Tokens, list[Turn]]:
        """End each answer's loss with the token that stops it, under a template with `odd_stop`."""
        if self.odd_stop is None or not turns:
            return tokens, turns
        after_call = self.odd_stop if self._after_call is None else self._after_call
        if self.adds_stop and turns[-1].stop == len(tokens):
            tokens = [
                *tokens,
                after_call if conversation.messages[-1].tool_calls else self.odd_stop,
            ]
        stops = (self.odd_stop, after_call, self._after_last)

        def stopped(turn: Turn) -> Turn:
            answer = tokens[turn.start : turn.stop]
            if self._after_call in answer[:-1]:  # the result's header repeats the function's name
                last = turn.start + answer.index(after_call)
            elif answer[-1] not in stops and turn.stop < len(tokens) and tokens[turn.stop] in stops:
                last = turn.stop
            else:
                return turn
            # An answer is scored at its closer, but not at the opener of the next turn.
            return turn._replace(stop=last + 1, end=turn.end if self.adds_stop else last)

        return tokens, list(map(stopped, turns))

    @cached_property
    def _after_last(self) -> int | None:
        return self._control_token(self._rendered(_EXCHANGE).partition(_ANSWER)[2])

    @cached_property
    def _after_call(self) -> int | None:
        """The token that stops a call of a tool, or None if there is no such token of its own."""
        call = replace(_EXCHANGE, messages=(_EXCHANGE.messages[0], _CALL))
        called = self._rendered(call).rstrip()
        if self.adds_stop:
            answered = self._rendered(
                replace(call, messages=(*call.messages, Message("tool", "b")))
            )
            is_continued = called and answered.startswith(called)
            token = self._control_token(answered[len(called) :]) if is_continued else None
        else:
            closers = self._renderer.control_tokens.items()
            token = next((token for token, text in closers if called.endswith(text)), None)
        return None if token in (self.odd_stop, self._after_last) else token

    def _control_token(self, text: str) -> int | None:
        found = self._renderer.control_token_in(text)
        return next((n for n, t in self._renderer.control_tokens.items() if t == found), None)

    def _rendered(self, conversation: Conversation, *, as_prompt: bool = False) -> str:
        try:
            return self._renderer.render(conversation, as_prompt=as_prompt)
        except RowError:
            return ""
