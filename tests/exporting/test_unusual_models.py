"""Exports for the models that a trainer's defaults would get wrong."""

import json
from pathlib import Path

import yaml
from datasets import Dataset
from peft import LoraConfig, get_peft_model

from larf_dagster import load_kept
from tests.families import FAMILIES


def test_a_stop_token_that_the_template_omits_is_trained(run, data, export):
    run(data, "--model", FAMILIES["GLM-4.5"].save(Path("glm")), "--out", "clean")
    stop = json.loads(Path("clean/manifest.json").read_text())["model"]["handling"]["stop_token"]

    assert export("trl", "--replay", 0).status == 0

    assert yaml.safe_load(Path("folder/config.yaml").read_text())["train_file"] == "tokens.parquet"
    for rows in Dataset.from_parquet("folder/tokens.parquet"), load_kept("data"):
        assert {labels[-1] for labels in rows["labels"]} == {stop}


def test_named_targets_leave_the_vision_tower_alone(run, data, export):
    family = FAMILIES["Gemma 3"]
    run(data, "--model", folder := family.save(Path("gemma")))

    for trainer in "trl", "axolotl":
        export(trainer, "--lora-targets", "q_proj,embed_tokens", "--replay", 0)
        targets = yaml.safe_load(Path("folder/config.yaml").read_text())["lora_target_modules"]
        adapted = get_peft_model(family.load(folder), LoraConfig(target_modules=targets))
        names = adapted.targeted_module_names
        assert {name.rpartition(".")[2] for name in names} == {"q_proj", "embed_tokens"}
        assert [name for name in names if "vision" in name] == []


def test_weights_that_the_trainer_would_not_dequantize_are_refused(run, data, export):
    run(data, "--model", FAMILIES["gpt-oss"].save(Path("packed")))

    refused = export("trl", "--replay", 0)

    assert (refused.status, "quantized with mxfp4" in refused.stderr) == (2, True)
    assert not Path("folder/train.jsonl").exists()
    assert export("openai", "--replay", 0).status == 0
