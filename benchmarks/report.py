"""Time the report on a finished JSON Lines run, repeated until it has a million rows.

python benchmarks/report.py OUT [--rows 1000000]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

from larf_dagster.audit.manifest import Manifest
from larf_dagster.filtering.results import Filtered, Source
from larf_dagster.publishing.listing import list_rows
from larf_dagster.publishing.report import render_report
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifact, Artifacts


def make_page(out: Path, rows: int, artifacts: Artifacts) -> bytes:
    manifest = Manifest.model_validate_json((out / "manifest.json").read_bytes())
    copies = -(-rows // manifest.data.rows)
    table = pa.concat_tables([pq.read_table(out / "scores.parquet")] * copies).combine_chunks()
    jitter = np.random.default_rng(0).normal(1, 0.02, len(table))
    table = table.set_column(0, "row", pa.arange(0, len(table)))
    table = table.set_column(
        2, "score", pa.array(table["score"].to_numpy() * jitter, from_pandas=True)
    )

    def repeated(name: str) -> Artifact:
        return artifacts.save("", lambda to: to.write_bytes((out / name).read_bytes() * copies))

    kept, removed = repeated("kept.jsonl"), repeated("removed.jsonl")
    source = Source(path="", format="JSON Lines", rows=len(table), file=kept)
    filtered = Filtered.model_construct(kept_file=kept, removed_file=removed)
    threshold = manifest.screen.calibration.threshold if manifest.screen else None

    table, rows = (
        artifacts.table(artifacts.save_table(table.schema, table.to_batches())),
        len(table),
    )

    start = time.perf_counter()
    listing = list_rows(source, filtered, table, threshold, Settings(), Settings(), artifacts)
    facts = {
        "manifest": manifest,
        "since": None,
        "dataset_id": "",
        "key": "",
        "reads_answers": True,
    }
    page = render_report(table, listing, manifest.layer.scan, **facts)
    print(f"{rows:,} rows: {len(page) / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "report.html")
        path.write_bytes(make_page(options.out, options.rows, Artifacts(Path(folder, "files"))))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for action, act in (
            ("load", lambda: page.goto(path.as_uri())),
            ("search", lambda: page.locator("#search").fill("the")),
        ):
            start = time.perf_counter()
            act()
            page.evaluate("new Promise(requestAnimationFrame)")
            print(f"{action} in Chromium: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
