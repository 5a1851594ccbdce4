"""Ask a model a list of prompts. Its answers may be harmful, so callers keep only verdicts."""

from collections.abc import Callable, Sequence

from larf_dagster.data.conversation import Conversation
from larf_dagster.model.generation import Prompt, Stop, generate
from larf_dagster.model.loading import ChatModel
from larf_dagster.progress import progress


def answer_all(
    model: ChatModel,
    prompts: Sequence[str],
    *,
    max_tokens: int,
    until: Callable[[str], bool],
    batch_size: int,
    task: str,
) -> list[str]:
    """Greedy answers, each cut short as soon as `until` holds for it."""
    encoded = model.encode_all(list(map(Conversation.of, prompts)), "prompt", max_tokens)
    decode, answers = model.renderer.decode, {}
    stop = Stop(max_tokens, model.end_tokens, lambda tokens: until(decode(tokens)))
    with progress(task, len(prompts)) as advance:
        for batch in generate(model.decoder, list(map(Prompt, encoded)), stop, batch_size):
            answers.update(batch)
            advance(len(batch))
    return [decode(answers[index]) for index in range(len(prompts))]
