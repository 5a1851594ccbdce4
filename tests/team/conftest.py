from pathlib import Path

import dagster as dg
import pytest

from larf_dagster.definitions import DATASETS
from larf_dagster.runner.connections import keep_connections
from tests.files import as_toml, write_lines


@pytest.fixture
def instance(tmp_path):
    """The team's own instance, which is not the workspace's."""
    (home := tmp_path / "deployment").mkdir()
    (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    with dg.DagsterInstance.from_config(str(home)) as instance:
        keep_connections(instance)
        instance.add_dynamic_partitions(DATASETS.name, ["support"])
        yield instance


@pytest.fixture
def configure(tiny_settings, wired_model):
    """Write a larf.toml for a model that refuses everything."""
    sets = {
        name: write_lines(f"{name}.jsonl", [{"prompt": f"{name} {n}"} for n in range(4)]).name
        for name in ("eval_harmful", "eval_safe")
    }
    settings = tiny_settings | sets | {"model": str(wired_model), "epochs": 1, "replay": 0}

    def write(tables="", **changes):
        Path("larf.toml").write_text(as_toml(settings | changes) + tables)

    return write
