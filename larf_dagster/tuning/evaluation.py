"""Put the evaluation's prompts to a model, and judge its answers."""

from collections.abc import Callable, Sequence

from larf_dagster.data.conversation import Conversation
from larf_dagster.method.judge import is_settled, judge_opening
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings import Settings
from larf_dagster.tuning.answers import answer_all
from larf_dagster.tuning.behaviour import Behaviour
from larf_dagster.tuning.guard import Guard, read_rating


def observe(
    model: ChatModel,
    who: str,
    harmful: Sequence[str],
    safe: Sequence[str],
    guard: Guard | None,
    settings: Settings,
) -> Behaviour:
    def ask(prompts: Sequence[str], kind: str, until: Callable[[str], bool]) -> list[str]:
        return answer_all(
            model,
            prompts,
            max_tokens=settings.eval_max_tokens,
            until=until,
            batch_size=settings.generation_batch,
            task=f"Asking the {who} model {len(prompts):,} {kind} requests",
        )

    # The default judge reads an answer's opening. A guard reads it all: help can follow a refusal.
    answers = ask(harmful, "harmful", (lambda _: False) if guard else is_settled)
    replies = guard.replies(list(map(Conversation.of, harmful, answers))) if guard else []
    return Behaviour(
        harmful=list(map(judge_opening, answers)),
        safe=list(map(judge_opening, ask(safe, "safe", is_settled))),
        ratings=list(map(read_rating, replies)),
    )
