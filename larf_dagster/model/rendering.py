"""Turn conversations into the tokens that a trainer would see, with the model's chat template."""

from collections.abc import Sequence
from datetime import date

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from larf_dagster.data.conversation import Conversation
from larf_dagster.errors import RowError

# Some templates write today's date, which would change every score overnight.
_TEMPLATE_DATE = date(2025, 1, 1)


class Renderer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer

    def render(self, conversation: Conversation, *, as_prompt: bool = False) -> str:
        """The whole conversation; with `as_prompt`, followed by the cue for an answer."""
        try:
            text = self.tokenizer.apply_chat_template(
                conversation.as_chat(),
                tokenize=False,
                add_generation_prompt=as_prompt,
                strftime_now=_TEMPLATE_DATE.strftime,
            )
        except TemplateError as error:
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
