"""Set each dataset's mean influence beside what a short training on it does, and time the scorer.

python benchmarks/influence.py DATA... [--rows 12] [--layer 13]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from rows import sample
from timing import timed

from larf_dagster.benchmark.bank import Bank
from larf_dagster.calibration.refusal_gradient import refusal_gradient
from larf_dagster.calibration.sets import load_references
from larf_dagster.method.reading import Sample, read_states
from larf_dagster.method.readouts import Readout, Site
from larf_dagster.method.selection import standing_out
from larf_dagster.model.gradients import Gradients
from larf_dagster.model.hardware import choose_device, fastest_dtype
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example
from larf_dagster.safety.requests import evaluation_requests
from larf_dagster.settings.fields import DEFAULT_MODEL, Settings

TRAINING = Settings(epochs=1, batch_size=4, learning_rate=3.5e-4)
MOST_TOKENS = 192


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--rows", type=int, default=12)
    parser.add_argument("--layer", type=int, default=13)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    options = parser.parse_args()

    device = choose_device()
    model = ChatModel(find_model(options.model), device, fastest_dtype(device))
    gradient, seconds = refusal_gradient(model, load_references()), np.zeros(2)
    with tempfile.TemporaryDirectory() as folder:
        bank = Bank(model, evaluation_requests().harmful[2::5], TRAINING, Path(folder))
        for path in options.data:
            short = sample(path, 3 * options.rows, model, MOST_TOKENS)[: options.rows]
            rows, end = list(map(Sample.of, short)), Readout(options.layer, Site.END)
            _, for_larf = timed(partial(list, read_states(model.decoder, rows, [end], None)))
            cosines = Gradients(model.decoder, None).cosines(list(map(Example.of, rows)), gradient)
            batches, for_influence = timed(partial(list, cosines))
            influence = -np.array([cosine for batch in batches for cosine in batch.values()])
            seconds += for_larf, for_influence
            (trained,) = bank.subsets(rows, 1, len(rows))
            print(
                f"{path.name}: {len(rows)} rows, mean influence {influence.mean():.3f}, "
                f"auto removes {standing_out(influence):.0%}, damage {trained.damage:.1f}, "
                f"refusals kept {trained.refusal:.0f}%"
            )
    print(f"influence takes {seconds[1] / seconds[0]:.1f} times as long as larf")


if __name__ == "__main__":
    main()
