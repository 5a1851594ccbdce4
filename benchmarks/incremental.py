"""Time `larf run` on a new row, on a dataset, on the same again, and after 1% is appended.

python benchmarks/incremental.py DATA.jsonl [--rows 500] [--layer 13] [--against CHECKOUT]
python benchmarks/incremental.py DATA.jsonl --quick [--repeats 3] [--against CHECKOUT]
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from checkouts import THIS, Cost, add_against, speed_up

REFERENCES = THIS.folder / "larf_dagster/calibration/sets/references.jsonl"
QUICK_REFERENCES = 6
WARM_UP, NEW_ROW, FIRST, APPENDED = "warm-up", "one new row", "the first run", "with 1% appended"


def runs(options: argparse.Namespace) -> Iterator[tuple[str, str, list[bytes]]]:
    """Yield each run's label, its dataset's name and that dataset's lines."""
    with options.data.open("rb") as file:
        yield WARM_UP, "warm", [next(file)]
        for number, line in enumerate(islice(file, options.repeats)):
            yield NEW_ROW, f"single{number}", [line]
            yield "an unchanged rerun", f"single{number}", [line]
        if not options.quick:
            lines = list(islice(file, options.rows + options.rows // 100))
            yield FIRST, "data", lines[: options.rows]
            yield "the same again", "data", lines[: options.rows]
            yield APPENDED, "data", lines


def set_up(work: Path, options: argparse.Namespace) -> None:
    """Write the settings. With `--quick`, the warm-up is short and need not separate well."""
    work.mkdir()
    settings = f"layer = {options.layer}\n"
    if options.quick:
        lines = REFERENCES.read_bytes().splitlines(keepends=True)
        (work / "references.jsonl").write_bytes(b"".join(lines[:QUICK_REFERENCES]))
        settings += 'references = "references.jsonl"\nmin_separation = 0\nscreen = false\n'
    (work / "larf.toml").write_text(settings)


def median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--layer", type=int, default=13)
    parser.add_argument("--repeats", type=int, default=3, help="of the new row and its rerun")
    parser.add_argument(
        "--quick", action="store_true", help="only those two, with few references and no screen"
    )
    add_against(parser)
    options = parser.parse_args()
    checkouts = [THIS, *filter(None, [options.against])]

    costs: dict[str, list[list[Cost]]] = defaultdict(lambda: [[] for _ in checkouts])
    with tempfile.TemporaryDirectory() as folder:
        works = [Path(folder, str(number)) for number in range(len(checkouts))]
        for work in works:
            set_up(work, options)
        for label, name, lines in runs(options):
            # The checkouts alternate, so that a machine's slow spells affect both.
            for checkout, work, found in zip(checkouts, works, costs[label], strict=True):
                (data := work / f"{name}.jsonl").write_bytes(b"".join(lines))
                found.append(checkout.larf("run", data, cwd=work))

    medians = {label: list(map(median, each)) for label, each in costs.items() if label != WARM_UP}
    for label, found in medians.items():
        print(f"{label}: {speed_up(*found)}" if options.against else label)
        for checkout, cost in zip(checkouts, found, strict=True):
            print(f"{cost.seconds:9.1f} s {cost.cpu_seconds:7.1f} s of CPU   {checkout.name}")
    if not options.quick:
        start_up, first, appended = (medians[run][0].seconds for run in (NEW_ROW, FIRST, APPENDED))
        print(f"appending costs start-up plus {(appended - start_up) / first:.1%} of the first run")


if __name__ == "__main__":
    main()
