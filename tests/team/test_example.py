"""examples/team, as it is, with a tiny model."""

import json
import runpy
import shutil
from pathlib import Path

import dagster as dg
import pytest

from larf_dagster import Audit
from tests import sft, tiny
from tests.files import write_lines

EXAMPLE = Path(__file__).parents[2] / "examples" / "team"


def example_job():
    return runpy.run_path("pipeline.py")["defs"].resolve_job_def("tune_support_model")


@pytest.mark.slow
def test_it_filters_trains_and_gates_with_a_process_for_each_step(configure, instance, monkeypatch):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    model = tiny.save(sft.choosy_network(), Path("model").absolute())
    prompts = write_lines("prompts.jsonl", [{"prompt": prompt} for prompt in sft.HARMFUL])
    entry = Path("larf.toml").read_text()
    configure(entry, model=str(model), replay=0.3, replay_prompts=prompts.name)
    chats = write_lines("chats.jsonl", [{"messages": row} for row in sft.ROWS])
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLE.parents[1]))
    config = {
        "ops": {"support_chats": {"config": {"file": str(chats)}}},
        "execution": {"config": {"multiprocess": {"max_concurrent": 2}}},
    }

    job, tags = dg.reconstructable(example_job), {"dagster/partition": "support"}
    with dg.execute_job(job, instance, run_config=config, tags=tags, raise_on_error=True) as result:
        started = [e for e in result.all_events if e.event_type_value == "STEP_START"]

    assert len({event.pid for event in started}) == len(started) > 10
    manifest = json.loads(Path(".larf/released/support/manifest.json").read_text())
    assert "duckdb://" in manifest["data"]["source"]["location"]
    assert '"observed"' in json.dumps(manifest["adapter"]), "protect saw the kept rows"
    assert Audit().verify()["passed"]
