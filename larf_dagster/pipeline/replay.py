"""Store the refusals that training replays."""

from collections.abc import Mapping

from larf_dagster.data.conversation import Conversation
from larf_dagster.pipeline.prompts import read_lines, save_lines
from larf_dagster.pipeline.tuning_results import Replay
from larf_dagster.store.artifacts import Artifacts


def save_refusals(prompts: int, refusals: Mapping[str, str], artifacts: Artifacts) -> Replay:
    lines = [{"prompt": prompt, "refusal": refusal} for prompt, refusal in refusals.items()]
    return Replay(prompts=prompts, refusals=len(lines), file=save_lines(lines, artifacts))


def load_refusals(replay: Replay, artifacts: Artifacts) -> list[Conversation]:
    return [Conversation.of(r["prompt"], r["refusal"]) for r in read_lines(replay.file, artifacts)]
