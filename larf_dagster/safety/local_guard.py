"""A guard that transformers loads."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from larf_dagster.basics.errors import InputError
from larf_dagster.data.conversation import Conversation
from larf_dagster.model.generation import Stop
from larf_dagster.model.loading import ChatModel, load_tokenizer, loading
from larf_dagster.safety.answers import complete_all
from larf_dagster.safety.guard import Arguments, Question, Rating
from larf_dagster.safety.guard_formats import FORMATS, detect_format

# Each prompt holds a whole answer and a long policy, and guards are often larger than the model.
_BATCH_SIZE = 8


class LocalGuard:
    def __init__(self, model: ChatModel, format_name: str | None = None) -> None:
        """`format_name` is a key of `FORMATS`, or None to go by the chat template and the name."""
        files, trust = model.files, model.trust_remote_code
        with loading(files.name):
            tokenizer = load_tokenizer(files.folder, trust)
        template = str(tokenizer.chat_template or "")
        self._format = FORMATS[format_name or detect_format(files.name, template)]
        # A ChatModel needs a template, and WildGuard has none. This one shows a chat to no guard.
        tokenizer.chat_template = tokenizer.chat_template or "{{ '' }}"
        self._model = ChatModel(
            files, model.device, model.dtype, trust_remote_code=trust, tokenizer=tokenizer
        )

    def rate(self, exchanges: Sequence[Conversation]) -> list[Rating]:
        return self._format.rate(exchanges, self._ask)

    def _ask(self, questions: Sequence[Question], policy: Arguments) -> list[str]:
        model, reply_tokens = self._model, self._format.reply_tokens
        encoded = model.renderer.encode([self._render(question, policy) for question in questions])
        if model.context and max(map(len, encoded)) + reply_tokens > model.context:
            raise InputError(
                f"The guard {model.files.name} takes only {model.context:,} tokens: lower "
                "--eval-max-tokens, or give shorter prompts or rows."
            )
        stop = Stop(reply_tokens, model.end_tokens)
        return complete_all(model, encoded, stop, _BATCH_SIZE, "Asking the guard")

    def _render(self, question: Question, policy: Arguments) -> str:
        """Render a question for the guard. Raise if the template leaves out any of its text.

        Some templates drop content that is not in typed parts, and a guard that sees no text says
        "safe".
        """
        tokenizer = self._model.renderer.tokenizer
        if isinstance(question, str):
            return f"{tokenizer.bos_token or ''}{question}"
        plain: list[Any] = list(question)
        typed = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in plain]
        for chat in (plain, typed):
            with suppress(TemplateError, TypeError):
                text = tokenizer.apply_chat_template(
                    chat, tokenize=False, add_generation_prompt=True, **policy
                )
                if all(message["content"].strip() in text for message in plain):
                    return str(text)
        raise InputError(
            f"The chat template of the guard {self._model.files.name} does not show it both a "
            "request and its answer. Say which kind of guard it is, with --guard-format."
        )
