"""Time `larf run` on ever more rows, with a model so small that everything else shows.

PYTHONPATH=. python benchmarks/scale.py [ROWS...] [--against DIR]
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from checkouts import THIS, Checkout, Cost, add_against, speed_up

from tests import tiny

# The screen is on, so that both columns go all the way through.
SETTINGS = "layer = 0\nmin_separation = 0\nmin_screen_auc = 0\nmax_tokens = 2000\n"
WORDS = ["the", "and", "of", "a", "to", "in", "is", "with", "for", "it"]


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(2, 12)))


def write_rows(path: Path, count: int) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            row = {
                "instruction": f"{sentence(rng)} {number}",
                "output": sentence(rng),
                "category": WORDS[number % 9],
            }
            print(json.dumps(row), file=file)


def measure(checkout: Checkout, rows: int, model: Path) -> Cost:
    """Return the cost of a run in a new workspace."""
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder, "data.jsonl"), rows)
        Path(folder, "larf.toml").write_text(SETTINGS)
        flags = ["--out", "clean", "--model", model, "--dtype", "float32"]
        return checkout.larf("run", "data.jsonl", *flags, cwd=Path(folder))


def compare_sizes(checkout: Checkout, sizes: list[int], model: Path) -> list[Cost]:
    """Print each size's cost, and its ratio to the first's. Return the costs."""
    start_up, costs = measure(checkout, 1, model).seconds, []
    print(f"{checkout.name}, whose start-up takes {start_up:.0f} s")
    for rows in sizes:
        costs.append(cost := measure(checkout, rows, model))
        whole = cost.seconds / costs[0].seconds
        net = (cost.seconds - start_up) / (costs[0].seconds - start_up)
        print(
            f"{rows:>11,} rows {cost.seconds:7.0f} s ({whole:.1f}x, or {net:.1f}x less start-up) "
            f"{cost.peak_gb:5.2f} GB ({cost.peak_gb / costs[0].peak_gb:.2f}x)",
            flush=True,
        )
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    add_against(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = tiny.save(tiny.network(num_hidden_layers=1), Path(folder))
        ours = compare_sizes(THIS, options.rows, model)
        if options.against:
            theirs = compare_sizes(options.against, options.rows, model)
            for rows, *costs in zip(options.rows, ours, theirs, strict=True):
                print(f"On {rows:,} rows, this checkout is {speed_up(*costs)}.")


if __name__ == "__main__":
    main()
