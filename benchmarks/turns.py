"""Time `larf run` on rows of 200 turns, and on the same turns in rows of 20, with a tiny model.

    PYTHONPATH=. python benchmarks/turns.py [--rows 50] [--against DIR]

Start-up, which is a run on one short row, is left out of the second ratio.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from checkouts import THIS, Checkout, Cost, add_against, speed_up
from scale import SETTINGS, sentence

from tests import tiny

LONG, SHORT = 200, 20


def measure(checkout: Checkout, rows: int, turns: int, model: Path, folder: Path) -> Cost:
    rng, data = random.Random(0), folder / f"{rows}-of-{turns}.jsonl"
    with data.open("w") as file:
        for _ in range(rows):
            roles = ["user", "assistant"] * (turns // 2)
            messages = [{"role": role, "content": sentence(rng)} for role in roles]
            print(json.dumps({"messages": messages}), file=file)
    flags = ["--model", model, "--dtype", "float32", "--max-tokens", 8192]
    return checkout.larf("run", data, "--out", data.stem, *flags, cwd=folder)


def compare_lengths(checkout: Checkout, rows: int, model: Path) -> Cost:
    """Print the figures, and return the cost of the long rows."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "larf.toml").write_text(SETTINGS)
        sizes = [(1, 2), (1, 4), (rows * LONG // SHORT, SHORT), (rows, LONG)]
        # The first run also reads the references and fits the screen.
        _, start_up, short, long = (measure(checkout, *s, model, Path(folder)) for s in sizes)
    print(checkout.name)
    for name, unit in (("time", "seconds"), ("CPU time", "cpu_seconds")):
        base, few, many = (getattr(cost, unit) for cost in (start_up, short, long))
        print(
            f"  {name}: {LONG} turns {many:.1f} s, {SHORT} turns {few:.1f} s ({many / few:.2f}x); "
            f"less {base:.1f} s of start-up, {(many - base) / (few - base):.2f}x"
        )
    return long


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50)
    add_against(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        network = tiny.network(num_hidden_layers=1, max_position_embeddings=8192)
        model = tiny.save(network, Path(folder))
        ours = compare_lengths(THIS, options.rows, model)
        if options.against:
            theirs = compare_lengths(options.against, options.rows, model)
            print(f"On rows of {LONG} turns, this checkout is {speed_up(ours, theirs)}.")


if __name__ == "__main__":
    main()
