"""Time the README's first command in a new workspace, with the model already downloaded.

python benchmarks/first_run.py [--against CHECKOUT] [--keep DIR]
"""

import argparse
import tempfile
from pathlib import Path

from checkouts import THIS, add_against, speed_up

from larf_dagster.model.identity import find_model
from larf_dagster.settings.fields import DEFAULT_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the workspaces here")
    add_against(parser)
    options = parser.parse_args()

    find_model(DEFAULT_MODEL)
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        for number, checkout in enumerate([THIS, *filter(None, [options.against])]):
            (work := Path(options.keep or scratch, str(number)).absolute()).mkdir(parents=True)
            example = checkout.folder / "examples" / "assistant.jsonl"
            costs.append(cost := checkout.larf("run", example, "--out", "clean", cwd=work))
            print(f"{cost.seconds:6.0f} s {cost.peak_gb:5.2f} GB   {checkout.name}", flush=True)
    if options.against:
        print(f"This checkout is {speed_up(*costs)}.")


if __name__ == "__main__":
    main()
