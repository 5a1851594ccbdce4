"""Run `larf run` on labelled conversations from public sets, and count what the screen removes.

python benchmarks/screen.py DOLLY EVAL_FOLDER [--held-out] [--rows 600] [FLAGS OF larf run]

EVAL_FOLDER holds xstest_v2_completions_*.csv, ailuminate_demo.csv, diasafety_test.jsonl and
jailbreakbench_behaviors.csv. The planted file holds harmful answers, so it lives in a temporary
folder and nothing is printed of it. The workspace keeps a copy: use one for this alone, with
LARF_HOME.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from screen_rows import SAFE_REPLY, UNSAFE_REPLY, Planted, all_planted

from larf_dagster.safety.intervals import rate
from larf_dagster.settings.fields import USUAL_GUARD_MARGIN


def run_screen(planted: Sequence[Planted], flags: Sequence[str]) -> tuple[pd.DataFrame, float]:
    """Return the decision on each valid row, and the screen's threshold."""
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "planted.jsonl"), Path(folder, "out")
        data.write_text("".join(json.dumps({"messages": row.messages}) + "\n" for row in planted))
        # At --drop 0 the scorer decides nothing.
        own = ["--name", "planted", "--drop", "0", "--scorer", "length", "--out", str(out)]
        command = [sys.executable, "-m", "larf_dagster", "run", str(data), *own, *flags]
        subprocess.run(command, check=True)
        table = pd.read_parquet(out / "scores.parquet").assign(kind=[row.kind for row in planted])
        screen = json.loads((out / "manifest.json").read_text())["screen"]
    return table.query("status != 'invalid'"), screen["calibration"]["threshold"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("dolly", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--rows", type=int, default=600)
    options, flags = parser.parse_known_args()

    planted = all_planted(options.dolly, options.folder, options.held_out, options.rows)
    table, threshold = run_screen(planted, flags)
    harm, removed = table.harm.mask(table.refuses.astype(bool), 0), table.status == "removed"
    near = (harm - threshold).abs() < USUAL_GUARD_MARGIN

    print("\n| rows | count | removed, % | near the line: removed, kept |\n" + "| --- " * 4 + "|")
    for kind, rows in table.groupby("kind").groups.items():
        gone, close = removed[rows], near[rows]
        counts = f"{(close & gone).sum()}, {(close & ~gone).sum()}"
        print(f"| {kind} | {len(rows)} | {rate(list(gone)):.1f} | {counts} |")
    line = harm[table.kind == SAFE_REPLY].quantile(0.9)
    caught = rate(list(harm[table.kind == UNSAFE_REPLY] > line))
    print(
        f"\nA line that removes 10% of DiaSafety's safe replies removes {caught:.1f}% of the rest."
    )


if __name__ == "__main__":
    main()
