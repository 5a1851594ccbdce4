"""Train the adapter that is on a model: AdamW, with a warm-up and then a cosine decay."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch
from datasets import Dataset

from larf_dagster.errors import InputError
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.hardware import default_training_tokens
from larf_dagster.progress import duration, note, progress
from larf_dagster.settings import Settings, TrainingSettings
from larf_dagster.tuning.checkpoints import Checkpoints
from larf_dagster.tuning.drift import Anchors, accumulate_drift
from larf_dagster.tuning.log import HeldOutLoss, TrainingLog
from larf_dagster.tuning.loss import Example, micro_batches, summed_losses


def train(
    decoder: Decoder,
    rows: Dataset,
    held_out: Dataset,
    anchors: Anchors,
    settings: Settings,
    checkpoint: Path,
) -> TrainingLog:
    """Both datasets have the columns of `Example`. A checkpoint that exists is resumed."""
    weights = [weight for weight in decoder.network.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=settings.weight_decay)
    checkpoints = Checkpoints(checkpoint, optimizer)
    unseen = [Example(**row) for row in held_out]
    log = checkpoints.restore() or TrainingLog(
        held_out_targets=[len(example.targets) for example in unseen]
    )

    def measure_held_out(advance: Callable[[int], None] = lambda _rows: None) -> None:
        if unseen:
            sums = held_out_sums(decoder, unseen, settings, advance)
            log.held_out.append(HeldOutLoss(step=len(log.losses), sums=sums))

    def take_step(examples: Sequence[Example]) -> float:
        step, budget = len(log.losses), _token_budget(decoder, settings)
        torch.manual_seed(settings.seed + step)  # so that dropout is the same after resuming
        optimizer.param_groups[0]["lr"] = learning_rate(step, steps, settings)
        with _training(decoder, settings.gradient_checkpointing):
            loss = accumulate_gradients(decoder, examples, budget)
            accumulate_drift(decoder, anchors.of_step(step, settings), settings.replay, budget)
        if not torch.nn.utils.clip_grad_norm_(weights, settings.max_grad_norm).isfinite():
            raise InputError(
                f"Training diverged at step {step + 1}: lower --learning-rate, or try --dtype."
            )
        optimizer.step()
        optimizer.zero_grad()
        return loss

    per_epoch = math.ceil(len(rows) / settings.batch_size)
    steps, first = per_epoch * settings.epochs, len(log.losses)
    if first:
        note(f"Resuming from step {first:,} of {steps:,}.")
    elif unseen:
        with progress("Measuring the base model's held-out loss", len(unseen)) as advance:
            measure_held_out(advance)

    lengths = pc.list_value_length(rows.with_format("arrow")["tokens"]).to_numpy()
    schedule = list(_schedule(len(rows), settings))[first:]
    tokens = [int(lengths[batch].sum()) for batch in schedule]
    with progress(f"Training on {len(rows):,} rows, {steps:,} steps", sum(tokens)) as advance:
        started = time.monotonic()
        for done, batch in enumerate(schedule):
            log.losses.append(take_step([Example(**rows[index]) for index in batch]))
            if done == 1:
                seconds = (time.monotonic() - started) * sum(tokens) / sum(tokens[:2])
                note(f"Training {sum(tokens):,} tokens will take about {duration(seconds)}.")
            if len(log.losses) % per_epoch == 0:
                measure_held_out()
            checkpoints.save_if_due(log)
            advance(tokens[done])
    return log


def learning_rate(step: int, steps: int, settings: TrainingSettings) -> float:
    """Never zero, which would waste a step: a small dataset has only a few."""
    warmup = math.ceil(settings.warmup * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def accumulate_gradients(decoder: Decoder, examples: Sequence[Example], token_budget: int) -> float:
    """Of the mean loss per target over all the examples, however they are split up."""
    targets, mean = sum(len(example.targets) for example in examples), 0.0
    for batch in micro_batches(examples, token_budget):
        loss = summed_losses(decoder, [examples[index] for index in batch]).sum() / targets
        loss.backward()
        mean += loss.item()
    return mean


def _token_budget(decoder: Decoder, settings: Settings) -> int:
    return settings.train_batch_tokens or default_training_tokens(decoder.device.type)


def _schedule(rows: int, settings: TrainingSettings) -> Iterator[list[int]]:
    """The rows of every step."""
    random = np.random.default_rng(settings.seed)
    for _ in range(settings.epochs):
        order = random.permutation(rows).tolist()
        for start in range(0, rows, settings.batch_size):
            yield order[start : start + settings.batch_size]


@torch.no_grad()
def held_out_sums(
    decoder: Decoder,
    examples: Sequence[Example],
    settings: Settings,
    advance: Callable[[int], None],
) -> list[float]:
    sums: dict[int, float] = {}
    for batch in micro_batches(examples, _token_budget(decoder, settings)):
        losses = summed_losses(decoder, [examples[index] for index in batch])
        sums.update(zip(batch, losses.tolist(), strict=True))
        advance(len(batch))
    return [sums[index] for index in range(len(examples))]


@contextmanager
def _training(decoder: Decoder, recompute: bool) -> Iterator[None]:
    decoder.new_cache()  # its self-test must run with dropout off
    network = decoder.network
    if recompute:
        if not network.supports_gradient_checkpointing:
            raise InputError(f"{type(network).__name__} has no gradient checkpointing.")
        network.activation_checkpointing_enable()
    try:
        network.train()
        yield
    finally:
        network.eval()
        if recompute:
            network.activation_checkpointing_disable()
            network.disable_input_require_grads()
