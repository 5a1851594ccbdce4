import json
import subprocess
import sys
from pathlib import Path

import pytest

from larf_dagster.assets.placement import Placement
from larf_dagster.automation.failures import notify_of_failed_runs
from tests.files import example_rows, write_lines

PIPELINE = """
import dagster as dg
from larf_dagster.definitions import DATASETS, build_definitions

@dg.asset(deps=[["safety", "samples"]], partitions_def=DATASETS)
def theirs():
    open("ran", "w").close()

job = dg.define_asset_job("nightly", dg.AssetSelection.assets(theirs).upstream())
defs = dg.Definitions.merge(
    dg.Definitions([theirs], jobs=[job]), build_definitions(key_prefix="safety")
)
"""


@pytest.mark.slow
def test_a_process_for_each_step_sends_once(configure, instance, workspace, posted, monkeypatch):
    write_lines("chats.jsonl", example_rows(3) * 2)
    configure('[datasets.support]\nsource = "chats.jsonl"\nstrict = true\n')
    Path("pipeline.py").write_text(PIPELINE)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("DAGSTER_HOME", instance.root_directory)
    command = "-m dagster job execute -f pipeline.py -j nightly --tags"
    tags = json.dumps({"dagster/partition": "support"})

    done = subprocess.run([sys.executable, *command.split(), tags], capture_output=True, text=True)
    notify_of_failed_runs(workspace, instance, Placement(("safety",)))

    assert [(m["event"], m["details"].get("checks")) for m in posted()] == [
        ("gate_failed", ["no_duplicates"])
    ], done.stderr[-3000:]
    assert not Path("ran").exists()
    assert "s3cret" not in done.stderr + done.stdout
