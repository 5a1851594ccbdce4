"""Time `larf audit row`, start-up included, in a copy of a workspace padded to many decisions.

python benchmarks/lookup.py WORKSPACE [--decisions 1000000]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from larf_dagster.store.workspace import Workspace

PAD = """
INSERT INTO decisions
SELECT version, kept + removed + invalid + n, sha256(version || n), random(), 'kept', NULL
FROM (FROM versions ORDER BY recorded_at DESC LIMIT 1), range(?) AS numbers(n)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = shutil.copytree(options.workspace, Path(folder, "home"), symlinks=True)
        with Workspace(home).database.transaction() as db:
            query = "SELECT row_hash, (SELECT count(*) FROM decisions) FROM decisions"
            ((row_hash, count),) = db.execute(f"{query} ORDER BY rowid DESC LIMIT 1").fetchall()
            db.execute(PAD, [options.decisions - count])
        for _ in range(3):
            start = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-m", "larf_dagster", "audit", "row", row_hash, "--json"],
                env=os.environ | {"LARF_HOME": str(home)},
            )
            seconds, report = time.perf_counter() - start, json.loads(output)
            found = f"{len(report['decisions'])} decisions and {len(report['adapters'])} adapters"
            print(f"{seconds:.2f} s for {found}, among {options.decisions:,} decisions")


if __name__ == "__main__":
    main()
