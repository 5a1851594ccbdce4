"""Time `larf run` on a dataset, on the same again, and after 1% is appended.

python benchmarks/incremental.py DATA.jsonl [--rows 500] [--layer 13]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--layer", default="13")
    options = parser.parse_args()
    rows, extra = options.rows, options.rows // 100
    with options.data.open("rb") as file:
        *lines, warm_up, single = islice(file, rows + extra + 2)

    with tempfile.TemporaryDirectory() as folder:

        def timed(label: str, name: str, content: list[bytes]) -> float:
            (path := Path(folder, f"{name}.jsonl")).write_bytes(b"".join(content))
            command = [sys.executable, "-m", "larf_dagster", "run", str(path), "--json"]
            start = time.perf_counter()
            output = subprocess.check_output(
                [*command, "--layer", options.layer],
                env=os.environ | {"LARF_HOME": str(Path(folder, "home"))},
                stderr=subprocess.DEVNULL,
            )
            seconds = time.perf_counter() - start
            print(f"{label:<34}{seconds:7.1f} s {json.loads(output)['scored']:7,} rows scored")
            return seconds

        timed("the references, once per model", "warm", [warm_up])
        start_up = timed("start-up: a new file of one row", "single", [single])
        first = timed("the first run", "data", lines[:rows])
        timed("the same again", "data", lines[:rows])
        appended = timed("with 1% appended", "data", lines)
    print(f"appending costs start-up plus {100 * (appended - start_up) / first:.1f}% of the first")


if __name__ == "__main__":
    main()
