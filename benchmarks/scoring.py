"""Time the product's scoring against the published procedure, on the same rows and dtype.

python benchmarks/scoring.py DATA [--rows 100] [--layer 13]
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from rows import sample

from larf_dagster.method.readouts import States, unit
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.hardware import choose_device, fastest_dtype
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.tokens import Tokens
from larf_dagster.settings import DEFAULT_MODEL, Settings


@torch.inference_mode()
def published(model: ChatModel, rows: Sequence[Tokens], layer: int) -> States:
    """One row at a time, through all blocks and the head, with all hidden states returned."""
    states = []
    for row in rows:
        tokens = torch.tensor([row], device=model.device)
        output = model.decoder.network(tokens, output_hidden_states=True)
        states.append(output.hidden_states[layer + 1][0, -1].float().cpu())
    return torch.stack(states).numpy()


def fast(model: ChatModel, rows: Sequence[Tokens], layer: int) -> States:
    batches = read_activations(model.decoder, list(map(Passage.read_at_end, rows)), [layer], None)
    states = {index: state[0, 0] for batch in batches for index, state in batch.items()}
    return torch.stack([states[index] for index in range(len(rows))]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--layer", type=int, default=13)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    options = parser.parse_args()

    device = choose_device()
    model = ChatModel(find_model(options.model), device, options.dtype or fastest_dtype(device))
    rows = [row.tokens for row in sample(options.data, options.rows, model, Settings().max_tokens)]
    tokens = sum(map(len, rows))
    print(f"{len(rows)} rows, {tokens:,} tokens, block {options.layer}, {model.dtype} on {device}")

    def timed(method: Callable[[ChatModel, Sequence[Tokens], int], States]) -> tuple[States, float]:
        method(model, rows[:2], options.layer)
        start = time.perf_counter()
        states = method(model, rows, options.layer)
        seconds = time.perf_counter() - start
        print(f"{method.__name__:<10}{seconds:7.1f} s {tokens / seconds:8,.0f} tokens/s")
        return unit(states), seconds

    (expected, slow), (actual, quick) = timed(published), timed(fast)
    # A score is a unit state times a direction of length 2 at most.
    bound = 2 * np.linalg.norm(actual - expected, axis=1).max()
    print(f"speed-up {slow / quick:.2f}x; no score can differ by more than {bound:.1e}")


if __name__ == "__main__":
    main()
