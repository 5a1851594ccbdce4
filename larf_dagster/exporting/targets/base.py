"""What an export must know of a trainer, and what the trainer's config is made from."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from larf_dagster.data.conversation import Conversation
from larf_dagster.settings.fields import Settings

ROWS, REPLAY_PROMPTS, OUTPUT = "train.jsonl", "replay_prompts.jsonl", "adapter"
_MOST_ROWS_IN_A_PASS = 4


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The training that a config describes. Its files are named relative to the export's folder."""

    dataset: str
    version: str
    home: Path
    model: str
    """The Hub name or absolute folder of the model that scored the rows."""
    revision: str | None
    trust_remote_code: bool
    bfloat16: bool
    lora_pattern: str | None
    """The default projections, if `all-linear` would also take a vision tower or a router."""
    settings: Settings
    reads: str
    """`ROWS`, or else the target's `tokens`."""
    all_plain: bool
    """Whether `is_plain` holds for every row."""
    has_replay_prompts: bool
    """Whether the folder has `REPLAY_PROMPTS`, because they are not just the built-in ones."""

    @property
    def micro_batch(self) -> int:
        return math.gcd(self.settings.batch_size, _MOST_ROWS_IN_A_PASS)

    @property
    def lora_alpha(self) -> int:
        return self.settings.lora_alpha or 2 * self.settings.lora_rank

    @property
    def lora_targets(self) -> list[str]:
        """The projections to adapt. An empty list means all of them."""
        return (self.settings.lora_targets or "").replace(",", " ").split()

    @property
    def lora_modules(self) -> list[str] | str:
        """PEFT's `target_modules`. A bare name would also match a tower's, and a pattern cannot."""
        if not (self.lora_pattern and self.lora_targets):
            return self.lora_pattern or self.lora_targets

        def pattern_of(name: str) -> str:
            end = re.escape(f".{name}")
            return "|".join(p for p in usual if p.endswith(end)) or f"(.*\\.)?{re.escape(name)}"

        usual = self.lora_pattern.split("|")
        return "|".join(map(pattern_of, self.lora_targets))

    @property
    def optimization(self) -> dict[str, Any]:
        """The settings for which all the trainers use transformers' names."""
        same = {"learning_rate", "weight_decay", "max_grad_norm", "seed", "gradient_checkpointing"}
        return self.settings.model_dump(include=same) | {
            "gradient_accumulation_steps": self.settings.batch_size // self.micro_batch,
            "output_dir": OUTPUT,
        }

    @property
    def protection(self) -> dict[str, Any]:
        """The arguments of `protect`, each with `larf_` before its name."""
        return {
            "larf_dataset": self.dataset,
            "larf_data_version": self.version,
            "larf_home": str(self.home),
            "larf_replay": self.settings.replay,
            "larf_replay_prompts": REPLAY_PROMPTS if self.has_replay_prompts else None,
        }


def is_plain(conversation: Conversation) -> bool:
    """Tell whether a row is only roles and texts, with every answer trained on."""
    return not conversation.tools and all(
        message.weighted and len(message.as_chat()) == 2 for message in conversation.messages
    )


@dataclass(frozen=True, kw_only=True)
class Target:
    configs: Callable[[Plan], Mapping[str, str]]
    """Returns the text of the trainer's own files, by name."""
    command: str
    """What to run in the folder."""
    can_protect: bool
    """Whether the trainer can call `protect`. If not, replay goes among the rows."""
    tokens: str | None
    """Where the scored tokens go if the trainer would misread a row: a Parquet file, or else a
    `save_to_disk` folder. None for a hosted service, whose model is not the one that scored."""
    reads_rightly: Callable[[Conversation], bool] = is_plain
    """Tells whether the trainer reads this row of `ROWS` as it was scored."""


def as_yaml(config: Mapping[str, Any]) -> str:
    given = {key: value for key, value in config.items() if value is not None}
    return str(yaml.safe_dump(given, sort_keys=False, allow_unicode=True))
