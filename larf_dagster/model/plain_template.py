"""Run a chat template on turns that hold only text, without transformers' preparation.

`apply_chat_template` copies and cleans all that a template can see, which takes several times as
long as a short conversation's rendering, and changes nothing in such turns.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import _compile_jinja_template

from larf_dagster.data.conversation import Conversation, Json

_SAMPLE = Conversation.of(" a\n", "b ").as_chat() * 2


class PlainTemplate:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str) -> None:
        self._template = _compile_jinja_template(template)  # in transformers' own sandbox
        options = {"tools": None, "documents": None, "add_generation_prompt": False}
        self._variables = {**self._template.globals, **tokenizer.special_tokens_map, **options}

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, template: str) -> Self | None:
        """Return None unless the tokenizer renders in the usual way, and agrees on a sample."""
        if type(tokenizer).apply_chat_template is PreTrainedTokenizerBase.apply_chat_template:
            with suppress(Exception):  # the usual way reports what is wrong with a template
                usual = tokenizer.apply_chat_template(
                    _SAMPLE, chat_template=template, tokenize=False
                )
                if (plain := cls(tokenizer, template)).render(_SAMPLE) == usual:
                    return plain
        return None

    @staticmethod
    def takes(messages: Sequence[Json]) -> bool:
        return bool(messages) and all(m.keys() == {"role", "content"} for m in messages)

    def render(self, messages: Sequence[Json]) -> str:
        context = self._template.new_context(self._variables | {"messages": messages}, shared=True)
        return "".join(self._template.root_render_func(context))
