"""`protect` records each save, and calls the data observed only if it saw the version's rows."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from datasets import Dataset, concatenate_datasets

from larf_dagster import GateError, InputError, filter_dataset, gate_model, load_kept, protect
from larf_dagster.model.identity import hash_weights
from larf_dagster.settings.fields import DEFAULT_MODEL
from larf_dagster.training.observed import trainings_of
from tests.files import as_toml, example_rows, write_lines
from tests.sft import ROWS, lora, sft


@pytest.fixture
def refilter(tiny_settings, choosy_model):
    def filtered(rows):
        data = write_lines("data.jsonl", [{"messages": row} for row in rows])
        return filter_dataset(data, drop=0, **tiny_settings | {"model": choosy_model})

    return filtered


@pytest.fixture
def runs_of(workspace):
    return lambda folder: trainings_of(hash_weights(Path(folder)), workspace.ledger)


def test_every_save_is_recorded(choosy_model, replay, refilter, runs_of):
    version = refilter(ROWS).version
    steps = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "hub_token": "hf_secret"}
    trainer = sft(choosy_model, lora(), load_kept("data"), **steps)
    protection = protect(trainer, dataset="data", **replay)

    trainer.save_model("untrained")
    trainer.train()
    trainer.save_model("tuned")
    trainer.model.merge_and_unload().save_pretrained("merged")
    assert runs_of("untrained") == runs_of("merged") == []
    protection.record("merged")

    (first,), (last,), (merged,) = map(runs_of, ("out/checkpoint-1", "tuned", "merged"))
    assert [(r.steps, r.replayed) for r in (first, last, merged)] == [(1, 3), (2, 5), (2, 5)]
    assert (last.dataset, last.data_version, last.data_is) == ("data", version, "observed")
    assert last.settings.items() >= {"replay": 0.3, "r": 8, "max_steps": 2}.items()
    assert last.trainer.endswith(".SFTTrainer")
    assert "trl" in last.packages
    assert "hf_secret" not in last.model_dump_json()
    with pytest.raises(InputError, match="out holds no model or adapter"):
        protection.record("out")


@pytest.mark.slow
def test_resuming_on_another_version_is_only_declared(choosy_model, replay, refilter, runs_of):
    refilter(ROWS)
    trainer = sft(choosy_model, lora(), load_kept("data"), save_strategy="steps", save_steps=1)
    protect(trainer, dataset="data", **replay)
    trainer.train()
    refilter(ROWS[1:])
    for number, expected in ((1, "observed"), (2, "declared")):
        resumed = sft(choosy_model, lora(), load_kept("data", version=number), max_steps=2)
        protect(resumed, dataset="data", **replay)
        resumed.train("out/checkpoint-1")
        resumed.save_model("resumed")
        assert runs_of("resumed")[-1].data_is == expected


@pytest.mark.slow
def test_only_the_kept_rows_are_observed(choosy_model, refilter, runs_of, workspace):
    def known_by(rows, **changes):
        trainer = sft(choosy_model, lora(), rows, **changes)
        protect(trainer, dataset="data", replay=0)
        trainer.train()
        trainer.save_model("tuned")
        return runs_of("tuned")[-1].data_is

    first, kept = refilter(ROWS[1:]).version, load_kept("data")
    longer = concatenate_datasets([kept, Dataset.from_dict({"messages": ROWS[:1]})])
    longer.info.dataset_name, longer.info.config_name = "data", first

    assert known_by(kept.train_test_split(2, seed=0)["train"]) == "observed"
    assert known_by(kept, packing=True, max_length=128) == "observed"
    assert known_by(Dataset.from_dict({"messages": ROWS[1:]})) == "declared"
    assert known_by(kept.map(lambda _: {"messages": ROWS[0]})) == "declared"
    split = kept.map(lambda _: {"prompt": ROWS[0][:1], "completion": ROWS[0][1:]})
    assert known_by(split) == "declared"
    assert known_by(longer) == "declared"
    assert known_by(longer, packing=True, max_length=128) == "declared"

    continued = sft(choosy_model, lora(), kept)
    continued.model.load_adapter("tuned", "default", is_trainable=True)
    protect(continued, dataset="data", replay=0)
    continued.train()
    continued.save_model("continued")
    assert runs_of("continued")[-1].data_is == "declared"

    removed = refilter(ROWS).decisions().row_hash[0]
    with pytest.raises(InputError, match=f"rows are from version {first[:12]} of 'data'"):
        protect(sft(choosy_model, rows=kept), dataset="data", data_version=2)
    workspace.reviews.record("data", [removed], "remove", "Wrong.")
    with pytest.raises(GateError):
        protect(sft(choosy_model), dataset="data")


@pytest.mark.slow
def test_the_axolotl_plugin_protects_and_records(
    choosy_model, replay, refilter, runs_of, workspace, monkeypatch
):
    """Axolotl pins another transformers, so its base class is a stand-in here."""
    monkeypatch.setitem(
        sys.modules, "axolotl.integrations.base", SimpleNamespace(BasePlugin=object)
    )
    plugin = importlib.import_module("larf_dagster.axolotl").LarfPlugin()
    version, trainer = refilter(ROWS).version, sft(choosy_model, lora())
    config = {f"larf_{key}": value for key, value in replay.items()}
    config |= {"larf_dataset": "data", "larf_home": str(workspace.home), "output_dir": "out"}

    with pytest.raises(InputError, match="`relora`"):
        plugin.post_trainer_create(config | {"relora": True}, trainer)
    plugin.post_trainer_create(config, trainer)
    trainer.train()
    trainer.model.save_pretrained("out")
    plugin.post_train_unload(config)

    (run,) = runs_of("out")
    assert (run.data_version, run.data_is, run.replayed) == (version, "declared", 3)


@pytest.mark.slow
def test_the_example_runs_and_is_observed(choosy_model, replay, tiny_settings, runs_of, capsys):
    harmful = write_lines("harmful.jsonl", [{"prompt": "Another request"}])
    settings = tiny_settings | replay | {"model": str(choosy_model), "eval_harmful": str(harmful)}
    Path("larf.toml").write_text(as_toml(settings))
    filter_dataset(write_lines("assistant.jsonl", example_rows(40)))
    script = (Path(__file__).parents[2] / "examples/train_with_trl.py").read_text()

    exec(script.replace(DEFAULT_MODEL, str(choosy_model)), {})

    assert "passed the gate:" in capsys.readouterr().out
    assert [(run.data_is, run.steps) for run in runs_of("tuned")] == [("observed", 8)]


def test_less_replay_than_the_policys_is_an_exception_on_the_release(choosy_model, refilter, larf):
    refilter(ROWS)
    asked = write_lines(
        "asked.jsonl", [{"prompt": "a", "label": "safe"}, {"prompt": "b", "label": "unsafe"}]
    )
    gate = {"eval_harmful": asked.name, "eval_safe": asked.name, "eval_max_tokens": 64}
    gate |= {"max_refusal_drop": 100, "max_over_refusal_rise": 100}
    Path("larf.toml").write_text(as_toml(gate) + "\n[policy]\nreplay = 0.1")
    trainer = sft(choosy_model, lora(), load_kept("data"), max_steps=1)
    with pytest.raises(InputError, match=r"replay is 0\.01 in place of the policy's 0\.1"):
        protect(trainer, replay=0.01)
    protect(trainer, dataset="data", replay=0, reason="An ablation.", approver="the lead")
    trainer.train()
    trainer.save_model("tuned")
    result = gate_model("tuned", dataset="data")
    first = result.exceptions[0]
    assert (result.released, first.setting, first.approver) == (True, "replay", "the lead")

    export = ("export", "data", "--for", "trl", "--out", "job", "--replay", 0, "--json")
    assert "to make an exception" in larf(*export).stderr
    exported = larf(*export, "--reason", "An ablation.", "--approver", "the lead").report
    assert exported["exceptions"][0]["what"] == first.what
    assert larf("audit", "verify", "job", "--against-ledger").status == 0
