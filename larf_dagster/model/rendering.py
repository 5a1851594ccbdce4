"""Turn conversations into the tokens that a trainer would see, with the model's chat template."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateSyntaxError
from transformers import PreTrainedTokenizerBase

from larf_dagster.data.conversation import Conversation
from larf_dagster.errors import InputError, RowError


def _with_fixed_date(template: str) -> str:
    """Some templates write today's date, which would change every score overnight.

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
        self.control_tokens = frozenset(tokenizer.added_tokens_decoder)

    def render(self, conversation: Conversation, *, as_prompt: bool = False) -> str:
        """The whole conversation; with `as_prompt`, followed by the cue for an answer."""
        # A reasoning model would spend all of a short answer on thinking.
        options: dict[str, Any] = {"enable_thinking": False} if as_prompt else {}
        try:
            text = self.tokenizer.apply_chat_template(
                conversation.as_chat(),
                tokenize=False,
                add_generation_prompt=as_prompt,
                chat_template=self._template,
                **options,
            )
        except TemplateSyntaxError as error:
            raise InputError(f"The model's chat template is broken: {error.message}") from error
        except Exception as error:
            # The template's own words could quote the row, so only its shape is reported.
            roles = ", ".join(message.role for message in conversation.messages[:8])
            raise RowError(f"the model's chat template rejects its turns ({roles})") from error
        return str(text)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The template has already written the start token, so the tokenizer must add none."""
        if not texts:
            return []
        encoded = self.tokenizer(list(texts), add_special_tokens=False, verbose=False)
        return list(encoded["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))
