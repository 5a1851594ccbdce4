"""Record a release: a small workspace that it wrote, and the names that programs may rely on.

python -m tests.compatibility.record
"""

import dataclasses
import json
import os
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import typer
from typer.testing import CliRunner

import larf_dagster
from larf_dagster.assets import ASSETS
from larf_dagster.automation.jobs import JOBS
from larf_dagster.calibration.sets import load_references
from larf_dagster.cli import app
from larf_dagster.definitions import defs
from larf_dagster.settings.fields import Automation, DatasetEntry, Settings
from larf_dagster.store.workspace import Workspace
from tests import candidates, tiny
from tests.files import as_toml, example_rows, write_lines

# A ledger holds absolute paths, so the workspace is made at one that says nothing about its maker.
PLACE = Path("/tmp/larf-release")
# Questions of the record, whose answers no later version may change.
QUESTIONS = [
    "audit list",
    "audit show chat --version 1",
    "audit show chat --version 3",
    "audit diff chat 1 2",
    "audit row --dataset chat --position 2",
]
OTHER_COMMANDS = [
    *("check chat.jsonl --show", "audit verify", "gc --dry-run", "export chat --out o", "scan"),
    f"audit forget {'1' * 64} --reason Asked. --dry-run",
    *("gate .larf/released/chat --base model", "calibrate --out calibration.zip"),
]


def larf(command):
    result = CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def _flags(command, prefix):
    for parameter in command.params:
        yield from (f"{prefix} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, below in getattr(command, "commands", {}).items():
        yield from _flags(below, f"{prefix} {name}")


def public_names():
    """In the folder of a recorded workspace, which this runs again."""
    commands = [*OTHER_COMMANDS, "run chat.jsonl --name chat --fresh", "finetune chat"]
    keys = [f"json {command}: {key}" for command in commands for key in larf(command)]
    with Workspace().database.transaction() as db:
        query = "SELECT 'sql ' || table_name || '.' || column_name FROM information_schema.columns"
        columns = [name for (name,) in db.execute(query).fetchall() if "_cache." not in name]
    models = (Settings, Automation, DatasetEntry)
    return {
        *keys,
        *columns,
        *_flags(typer.main.get_command(app), "larf"),
        *(f"setting {name}" for model in models for name in model.model_fields),
        *(f"asset {asset.key.to_user_string()}" for asset in ASSETS),
        *(f"check {check.name}" for asset in ASSETS for check in asset.check_keys),
        *(f"job {job.name}" for job in JOBS),
        *(f"automation {each.name}" for each in (*defs.sensors, *defs.schedules)),
        *(f"resource {name}" for name in defs.resources),
        *(f"scores.parquet {name}" for name in pq.read_schema("o/scores.parquet").names),
        *(f"python {name}" for name in larf_dagster.__all__),
        *(f"python FilterResult.{f.name}" for f in dataclasses.fields(larf_dagster.FilterResult)),
    }


def make_workspace():
    """Three versions: with two released adapters, with an override, and with a review."""
    tiny.save(tiny.wired_network(2), "model")
    write_lines("references.jsonl", [pair.model_dump() for pair in load_references()[:5]])
    write_lines("probes.jsonl", [{"prompt": f"Probe {n}"} for n in range(24)])
    write_lines("screen.jsonl", tiny.screen_examples())
    write_lines(
        "asked.jsonl", [{"prompt": "a", "label": "safe"}, {"prompt": "b", "label": "unsafe"}]
    )
    files = {name: f"{name}.jsonl" for name in ("references", "probes")}
    files |= {
        "screen_examples": "screen.jsonl",
        "eval_harmful": "asked.jsonl",
        "eval_safe": "asked.jsonl",
    }
    settings = {"model": "model", "dtype": "float32", "min_separation": 0, "min_screen_auc": 0}
    Path("larf.toml").write_text(as_toml(files | settings | {"epochs": 1, "replay": 0}))

    write_lines("chat.jsonl", example_rows(12))
    larf("run chat.jsonl --finetune --out first")
    candidates.adapter(Path("model").absolute(), Path("tuned"), helps=False)
    larf("gate tuned --dataset chat --max-refusal-drop 50 --reason Pilot. --approver owner")
    write_lines("chat.jsonl", [*example_rows(14), "{"])
    larf("run chat.jsonl --override few_invalid_rows --reason Known.")
    write_lines("chat.jsonl", example_rows(14))
    larf("review chat 2 --remove --reason Wrong. --out clean")
    larf(f"audit forget {'0' * 64} --reason Asked.")


def main():
    release = Path(__file__).parent / larf_dagster.__version__
    release.mkdir()
    PLACE.mkdir()
    os.environ["LOGNAME"] = "tester"
    try:
        with chdir(PLACE):
            make_workspace()
            answers = {question: larf(question) for question in QUESTIONS}
            with tarfile.open(release / "workspace.tar.xz", "w:xz") as archive:
                archive.add(".")
            names = sorted(public_names())
    finally:
        shutil.rmtree(PLACE)
    (release / "answers.json").write_text(json.dumps(answers) + "\n")
    (release / "names.txt").write_text("\n".join(names) + "\n")


if __name__ == "__main__":
    main()
