"""Turn conversations into the tokens that a trainer would see, with the model's chat template."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateSyntaxError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from larf_dagster.basics.errors import InputError, RowError
from larf_dagster.data.conversation import Conversation, Json
from larf_dagster.model.plain_template import PlainTemplate

THINK, END_THINK = "<think>", "</think>"
# A template does not know these tags, and so keeps them. Rendering swaps in the real ones.
HIDDEN_THINK, HIDDEN_END_THINK = "<\ufdd0think>", "</\ufdd0think>"

_LAST_ANSWER = "qzjx"
_SAMPLE = Conversation(Conversation.of("a", _LAST_ANSWER).messages * 2)


def _with_fixed_date(template: str) -> str:
    """Fix the date in a template that writes today's, or every score would change overnight.

    transformers passes only plain data to a template, so its clock is shadowed with a macro.
    """
    codes = {f"%{code}": f"{date(2025, 1, 1):%{code}}" for code in "aAbBdHIjmMpSyY"}
    codes |= {"%-d": "1", "%-m": "1"}
    filters = "".join(f" | replace({code!r}, {text!r})" for code, text in codes.items())
    clock = "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}{{ '' }}"
    return clock + template if "strftime_now" in template else template


class Renderer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        self._template = _with_fixed_date(tokenizer.get_chat_template())
        self._tools_template = _with_fixed_date(tokenizer.get_chat_template(tools=[{}]))

    def render(self, conversation: Conversation, *, as_prompt: bool = False) -> str:
        """Render the conversation. With `as_prompt`, add the template's generation prompt."""
        # A reasoning model would spend all of a short answer on thinking.
        options: dict[str, Any] = {"enable_thinking": False} if as_prompt else {}
        messages = conversation.as_chat()
        try:
            if (
                not (as_prompt or conversation.tools)
                and self._plain
                and self._plain.takes(messages)
            ):
                return with_real_tags(self._plain.render(messages))
            text = self.tokenizer.apply_chat_template(
                list(map(with_thinking, messages)),
                tools=[*conversation.tools] or None,
                tokenize=False,
                add_generation_prompt=as_prompt,
                chat_template=self._tools_template if conversation.tools else self._template,
                **options,
            )
        except TemplateSyntaxError as error:
            raise InputError(f"The model's chat template is broken: {error.message}") from error
        except Exception as error:
            # The template's own words could quote the row, so only its shape is reported.
            roles = ", ".join(message.role for message in conversation.messages[:8])
            raise RowError(f"the model's chat template rejects its turns ({roles})") from error
        return with_real_tags(str(text))

    @cached_property
    def _plain(self) -> PlainTemplate | None:
        return PlainTemplate.of(self.tokenizer, self._template)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize rendered texts, adding no special tokens: the template has written them."""
        if backend := self._backend:
            return [backend.encode(text, add_special_tokens=False).ids for text in texts]
        return list(map(self._encode_slowly, texts))

    def _encode_slowly(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    @cached_property
    def _backend(self) -> Any:
        """The Rust tokenizer, which is faster on single rows, or None if transformers disagrees.

        The trial call also turns off any truncation and padding that were saved with it.
        """
        text = " Two  words.\n" + "".join(map(str, self.tokenizer.all_special_tokens))
        expected, backend = (
            self._encode_slowly(text),
            getattr(self.tokenizer, "backend_tokenizer", None),
        )
        agrees = isinstance(backend, Tokenizer) and (
            backend.encode(text, add_special_tokens=False).ids == expected
        )
        return backend if agrees else None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled template and the backend, whose options do not pickle."""
        return {k: value for k, value in vars(self).items() if k not in ("_backend", "_plain")}

    @property
    def separators(self) -> dict[int, str]:
        """The control tokens at which the tokenizer cuts a text before it does anything else."""
        added = self._backend.get_added_tokens_decoder() if self._backend else {}
        return {
            id: token.content
            for id, token in added.items()
            if id in self.control_tokens and not token.normalized
        }

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    @cached_property
    def control_tokens(self) -> dict[int, str]:
        """The special tokens, and any other added one that the template frames turns with."""
        return {
            id: token.content
            for id, token in self.tokenizer.added_tokens_decoder.items()
            if token.content.strip() not in ("", THINK, END_THINK)
            and (token.special or token.content in self._frame)
        }

    @cached_property
    def closing_tokens(self) -> tuple[str, ...]:
        """The end-of-text token, and the control tokens with which the template ends an answer."""
        ending = self._frame.rpartition(_LAST_ANSWER)[2]
        tokens = (self.tokenizer.eos_token, *self._control_pattern.findall(ending))
        return tuple(filter(None, tokens))

    @cached_property
    def _frame(self) -> str:
        try:
            return self.render(_SAMPLE)
        except RowError:
            return ""

    def control_token_in(self, text: str) -> str | None:
        match = self._control_pattern.search(text)
        return match[0] if match else None

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.control_tokens.values())) or "(?!)")


def with_real_tags(text: str) -> str:
    return text.replace(HIDDEN_THINK, THINK).replace(HIDDEN_END_THINK, END_THINK)


def with_thinking(message: Json) -> Json:
    """Give the reasoning under both of the names that templates use for it."""
    reasoning = message.get("reasoning_content")
    return message | {"thinking": reasoning} if reasoning else message
