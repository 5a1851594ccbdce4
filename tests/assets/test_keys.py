"""Whatever changes a result changes its key, or a stale result would pass as current."""

from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest
from typer.testing import CliRunner

from larf_dagster import gate_model
from larf_dagster.assets.steps import NothingToDoError, Run
from larf_dagster.assets.versioning import STEPS
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.calibration.sets import load_references
from larf_dagster.cli import app
from larf_dagster.filtering.results import Source
from larf_dagster.resources.model import Models
from larf_dagster.settings.config import Config
from larf_dagster.settings.fields import SETTINGS_OF_ASSET, Settings
from larf_dagster.store.workspace import Workspace
from tests import candidates, tiny
from tests.files import as_toml, example_rows, write_lines

# Settings that no step's result depends on: they change speed, a check's limit, or only the report.
SPEED = {"batch_tokens", "executor", "workers", "worker_gpus", "ray_address", "guard_timeout"}
SPEED |= {"generation_batch", "train_batch_tokens", "gradient_checkpointing"}
SPEED |= {"url_timeout", "url_concurrency", "judge_timeout"}
ONE_RUN = {"override", "reason", "approver"}
# These cannot have a second value here: no other device, no Hub, no code with the model, no key.
FIXED = {"device", "revision", "trust_remote_code", "signing_key"}


def other_values(folder):
    def prompts(name):
        return write_lines(folder / f"{name}.jsonl", [{"prompt": f"{name} {n}"} for n in range(24)])

    pairs = [pair.model_dump() for pair in load_references()[10:15]]
    return {
        **{
            name: prompts(name)
            for name in ("probes", "replay_prompts", "eval_harmful", "eval_safe")
        },
        **dict.fromkeys(("prompt_column", "answer_column", "system_column"), "category"),
        "messages_column": "turns",
        "label_column": "none",
        "category_column": "output",
        "id_column": "output",
        "encoding": "cp1252",
        "sheet": "Second",
        "dtype": "bfloat16",
        "scorer": "shift",
        "layer": 1,
        "replay": 0.1,
        "threshold": 0.0,
        "lora_alpha": 3,
        "lora_targets": "q_proj",
        "model": str(tiny.save(tiny.wired_network(1), folder / "model")),
        "guard": str(tiny.save_guard("safe", folder / "guard")),
        # These are only named in a key, and never asked.
        **dict.fromkeys(("guard_url", "judge_url", "url", "base_url"), "http://127.0.0.1:9/v1"),
        **dict.fromkeys(("candidate", "base"), str(folder / "model")),
        "calibration": prompts("calibration"),  # this is read, and refused
        "guard_margin": 100.0,
        "judge": "arbiter",
        "guard_format": "wildguard",
        "data_version": "2",
        "references": write_lines(folder / "references.jsonl", pairs),
        "screen_examples": write_lines(folder / "screen.jsonl", tiny.screen_examples()[20:40]),
    }


def changed(value):
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value / 2 + 0.01


@pytest.fixture(scope="module")
def made(request, tmp_path_factory, wired_model, references):
    """Give a workspace with the assets made, and a second value for each setting."""
    folder = tmp_path_factory.mktemp("keys")

    def prompts(name, count):
        return str(write_lines(folder / name, [{"prompt": f"{name} {n}"} for n in range(count)]))

    settings = {"model": str(wired_model), "references": str(references), "dtype": "float32"}
    settings |= {
        name: prompts(f"{name}.jsonl", 2)
        for name in ("eval_harmful", "eval_safe", "replay_prompts")
    }
    settings |= {"probes": prompts("probes.jsonl", 24), "min_separation": 0, "epochs": 1}
    settings["screen_examples"] = str(write_lines(folder / "s.jsonl", tiny.screen_examples()[:20]))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("larf.toml").write_text(as_toml(settings))
        helpful = [row | {"output": tiny.HELP} for row in example_rows(6)]
        data = write_lines("data.jsonl", helpful if request.param else example_rows(6))
        assert CliRunner().invoke(app, ["run", str(data), "--finetune"]).exit_code == 0
        settings["repair"] = fails = request.param
        tuned = candidates.adapter(wired_model, folder / "tuned", helps=fails)
        settings["candidate"] = str(tuned)
        assert gate_model(tuned, dataset="data", repair=fails).released
        workspace = Workspace()
    (folder / "other").mkdir()
    return workspace, Settings(**settings), other_values(folder / "other")


# The steps of a repair need a workspace in which the candidate has failed.
for_each_step = pytest.mark.parametrize(
    ("step", "made"),
    [
        pytest.param(step, fails, id=step.name, marks=[pytest.mark.slow] * fails)
        for step in STEPS.values()
        for fails in ["repair" in step.name]
    ],
    indirect=["made"],
    scope="module",
)


def run_with(settings, workspace):
    run_settings = SimpleNamespace(
        effective=settings, configured=settings, candidate=settings, config=Config.read()
    )
    return Run(
        "data",
        run_settings,
        workspace,
        Models(settings, workspace),
        workspace.ledger.latest("data"),
    )


def key_of(step, run, **inputs):
    try:
        return step.key(
            step.body(run, *(inputs.get(made.asset, made) for made in step.inputs(run)))
        )
    except (InputError, GateError, NothingToDoError) as refusal:
        return refusal  # which is as good as another key


def test_every_setting_belongs_to_an_asset_or_changes_no_result():
    governed = {name for names in SETTINGS_OF_ASSET.values() for name in names}
    assert governed | SPEED | ONE_RUN == set(Settings.model_fields)


@for_each_step
def test_every_setting_that_a_computation_reads_is_in_its_key(step, made):
    workspace, settings, others = made
    read = set()

    class Watched(Settings):
        def __getattribute__(self, name):
            read.add(name)
            return super().__getattribute__(name)

    run = run_with(Watched(**dict(settings)), workspace)
    step.body(run, *step.inputs(run)).compute()
    key = key_of(step, run_with(settings, workspace))

    for name in (read & Settings.model_fields.keys()) - SPEED - ONE_RUN - FIXED:
        value = others[name] if name in others else changed(getattr(settings, name))
        run = run_with(settings.model_copy(update={name: value}), workspace)
        if key_of(step, run) == key:
            result = step.body(run, *step.inputs(run)).compute()
            assert result.version == run.seen[step.name].version, name


@for_each_step
def test_every_input_is_in_the_key(step, made):
    workspace, settings, _ = made
    run = run_with(settings, workspace)
    # These read the ledger or one field, and hash what they read.
    by_content = {"dataset_changes", "audit_record", "safety_replay.evaluation_set"}
    by_content |= {"layer_sensitivity.probe_set", "probe_activations.probe_set"}
    by_content |= {"sample_scores.sensitive_layer", "samples.source_dataset"}
    by_content |= {"candidate_baseline.candidate_model"}
    keys = {step.name: key_of(step, run)}
    for name, result in zip(step.upstream, step.inputs(run), strict=True):
        if by_content.isdisjoint({step.name, f"{step.name}.{name}"}):
            other = type("Other", (type(result),), {"version": property(lambda _: "other")})
            keys[name] = key_of(step, run, **{name: other(**dict(result))})
    assert len(set(keys.values())) == len(keys)


def test_another_sheets_scores_are_not_current(run, materialize, workspace):
    book = openpyxl.Workbook()
    for title, rows in {"A": example_rows(5), "B": example_rows(10)[5:]}.items():
        sheet = book.create_sheet(title)
        for cells in [["instruction", "output"], *([r["instruction"], r["output"]] for r in rows)]:
            sheet.append(cells)
    book.save("data.xlsx")
    run("data.xlsx", "--sheet", "A")

    with pytest.raises(InputError, match="source_dataset was read with other settings"):
        materialize("samples", sheet="B")
    materialize("source_dataset", sheet="B")
    with pytest.raises(GateError, match="samples was made from another source_dataset"):
        materialize("filtered_dataset")


@pytest.mark.parametrize("made", [False], indirect=True, scope="module")
def test_how_a_source_was_read_is_in_its_version(made):
    run = run_with(made[1], made[0])
    source = Source.model_validate(run.seen["source_dataset"].result)
    changes = {"encoding": "cp1252", "delimiter": ";", "sheet": "B", "header_line": 3}
    dialects = [source.dialect.model_copy(update={k: v}) for k, v in changes.items()]
    updates = [{}, {"erased": {0: "hash"}}, *({"dialect": dialect} for dialect in dialects)]
    assert len({source.model_copy(update=update).version for update in updates}) == len(updates)
