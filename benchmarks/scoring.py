"""Time scoring against the published procedure, batched transformers and the machine's peak.

python benchmarks/scoring.py DATA [--rows 300] [--layer 13] [--dtype float32]
"""

import argparse
from functools import partial
from pathlib import Path

from baselines import batched
from rows import sample
from timing import compare, shipped, timed

from larf_dagster.method.reading import Sample, read_states
from larf_dagster.method.readouts import Readout, Site
from larf_dagster.method.screen import SUBJECT_WEIGHTS, screen_block
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.hardware import choose_device, fastest_dtype
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.tokens import Tokens
from larf_dagster.settings.fields import DEFAULT_MODEL, Settings

# The two ways of scoring alternate, so that the machine's slow periods affect both.
ROWS_IN_TURN = 20
BASELINE_BUDGETS = (512, 1024, 2048)


def compare_with_batched(decoder: Decoder, rows: list[Tokens], layer: int) -> None:
    """Give plain transformers the best of several batch sizes, and take turns with it."""
    ours, theirs = [], []
    for budget in BASELINE_BUDGETS:
        ours.append(timed(lambda: list(shipped(decoder, rows, layer)))[1])
        theirs.append(timed(partial(batched, decoder.network, rows, layer, budget))[1])
    rate = sum(map(len, rows)) / min(theirs)
    print(
        f"batched transformers: {rate:,.0f} tokens/s; {min(theirs) / min(ours):.2f} times as fast"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--layer", type=int, default=13)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    options = parser.parse_args()

    device = choose_device()
    model = ChatModel(find_model(options.model), device, options.dtype or fastest_dtype(device))
    rows = list(map(Sample.of, sample(options.data, options.rows, model, Settings().max_tokens)))
    compare(model.decoder, [row.tokens for row in rows], options.layer)
    compare_with_batched(model.decoder, [row.tokens for row in rows], options.layer)

    def seconds(some: list[Sample], readouts: list[Readout]) -> float:
        return timed(lambda: list(read_states(model.decoder, some, readouts, None)))[1]

    score = [Readout(options.layer, Site.END)]
    screen = [Readout(screen_block(model.depth), site) for site in SUBJECT_WEIGHTS]
    alone = both = 0.0
    for start in range(0, len(rows), ROWS_IN_TURN):
        alone += seconds(rows[start : start + ROWS_IN_TURN], score)
        both += seconds(rows[start : start + ROWS_IN_TURN], score + screen)
    print(f"with the screen: {both:.1f} s, {both / alone:.2f} times as long")


if __name__ == "__main__":
    main()
