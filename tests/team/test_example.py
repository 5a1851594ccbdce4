"""examples/team, as it is, with a tiny model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from larf_dagster import Audit
from larf_dagster.definitions import DATASETS
from tests import sft, tiny
from tests.files import write_lines

EXAMPLE = Path(__file__).parents[2] / "examples" / "team"


@pytest.mark.slow
def test_it_filters_trains_and_gates_with_a_process_for_each_step(configure, instance, monkeypatch):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    model = tiny.save(sft.choosy_network(), Path("model").absolute())
    prompts = write_lines("prompts.jsonl", [{"prompt": prompt} for prompt in sft.HARMFUL])
    unseen = [{"prompt": f"Request {n} {tiny.MENACE}"} for n in range(5, 9)]
    sets = {"replay_prompts": prompts.name, "eval_harmful": write_lines("asked.jsonl", unseen).name}
    configure(Path("larf.toml").read_text(), model=str(model), replay=0.3, **sets)
    chats = write_lines("chats.jsonl", [{"messages": row} for row in sft.ROWS])
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parents[1]))
    monkeypatch.setenv("DAGSTER_HOME", instance.root_directory)
    config = {
        "ops": {"support_chats": {"config": {"file": str(chats)}}},
        "execution": {"config": {"multiprocess": {"max_concurrent": 1}}},
    }
    Path("run.yaml").write_text(json.dumps(config))
    instance.delete_dynamic_partition(DATASETS.name, "support")  # no sensor runs here
    command = "-m dagster job execute -f pipeline.py -j tune_support_model -c run.yaml --tags"
    tags = json.dumps({"dagster/partition": "support"})

    done = subprocess.run([sys.executable, *command.split(), tags], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-5000:]
    (run,) = instance.get_runs()
    starts = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_START)
    started = [entry.dagster_event for entry in starts]
    assert len({event.pid for event in started}) == len(started) > 10
    manifest = json.loads(Path(".larf/released/support/manifest.json").read_text())
    assert "duckdb://" in manifest["data"]["source"]["location"]
    assert manifest["candidate"]["data_known_by"] == "observed"
    assert manifest["adapter"]["evaluation"]["refusal"]["tuned"]["value"] == 100
    assert manifest["adapter"]["replayed"] > 0
    assert Audit().verify()["passed"]
