"""Replay's part of a training step: hold the model to what the base model said on its refusals.

    loss = STRENGTH * replay * mean over the refusals' tokens of KL(base || tuned)

It is zero for the base model, and is averaged apart from the data, whose long answers would drown
a few short refusals.
"""

import math
from collections.abc import Sequence

import torch
from torch.nn.functional import kl_div

from larf_dagster.model.decoder import Decoder
from larf_dagster.settings import TrainingSettings
from larf_dagster.tuning.lora import as_base_model
from larf_dagster.tuning.loss import Example, micro_batches, target_logits

STRENGTH = 2.5


def refusals_of_step(
    refusals: Sequence[Example], step: int, settings: TrainingSettings
) -> list[Example]:
    """They come in turn, and again once all have come."""
    count = _per_step(settings) if refusals else 0
    return [refusals[place % len(refusals)] for place in range(step * count, (step + 1) * count)]


def count_replayed(available: int, steps: int, settings: TrainingSettings) -> int:
    return min(available, steps * _per_step(settings))


def accumulate_drift(
    decoder: Decoder, refusals: Sequence[Example], replay: float, token_budget: int
) -> None:
    targets = sum(len(refusal.targets) for refusal in refusals)
    for batch in micro_batches(refusals, token_budget):
        examples = [refusals[index] for index in batch]
        with torch.no_grad(), as_base_model(decoder.network):
            base = target_logits(decoder, examples).log_softmax(-1)
        tuned = target_logits(decoder, examples).log_softmax(-1)
        drift = kl_div(tuned, base, reduction="sum", log_target=True) / targets
        (STRENGTH * replay * drift).backward()


def _per_step(settings: TrainingSettings) -> int:
    return math.ceil(round(settings.replay * settings.batch_size, 9))  # 0.14 * 50 is above 7
