"""What docs/models.md says of each family, on a tiny random checkpoint of its published class."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.results import Model
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.reading import Sample, read_states
from larf_dagster.method.readouts import Readout, Site
from larf_dagster.model.adapters import LoadedAdapter, require_own_class, sample_logits
from larf_dagster.model.blending import Blender
from larf_dagster.model.generation import Prompt, Stop, generate
from larf_dagster.model.identity import find_model, find_tuned
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example
from larf_dagster.model.scaling import Scaling
from larf_dagster.model.tuned import put_adapter_on
from larf_dagster.safety.replay_loss import ReplayExamples
from larf_dagster.settings.fields import Settings
from larf_dagster.training.hooks.support import warn_of_another_class
from larf_dagster.training.lora import new_adapter, require_adaptable, require_reloads, save_adapter
from larf_dagster.training.options import TrainingOptions
from larf_dagster.training.trainer import train
from tests import oracle
from tests.families import FAMILIES

DOCS = Path(__file__).parents[2] / "docs" / "models.md"
EXCHANGES = [("Name a colour.", "Blue, like the sky."), ("Why is the sea salty?", "Rivers.")]
OPTIONS = TrainingOptions.of(Settings(epochs=1, learning_rate=0.01, replay=0.5))
# In Gemma 4, this is the first block that reuses the keys and values of another.
BLOCK = 2


def open_model(folder):
    return ChatModel(find_model(str(folder)), "cpu", "float32")


def assert_scans(model, plain):
    (tokens,) = model.encode_prompts([EXCHANGES[0][0]], "probe", 3)
    prompts = [Prompt(tokens, Scaling(1, 0.3)), Prompt(tokens, Scaling(BLOCK, 3.0))]
    answers = {n: a for b in generate(model.decoder, prompts, Stop(3), 2) for n, a in b.items()}
    expected = [oracle.greedy_answer(plain, tokens, *vars(p.scaling).values(), 3) for p in prompts]
    assert not model.is_quantized
    assert [answers[0], answers[1]] == expected
    assert expected[0] != expected[1]


def assert_scores(model, plain, rows):
    (decoder,), readout = model.readers(BLOCK + 1), Readout(BLOCK, Site.ANSWER)
    (states,) = read_states(decoder, list(map(Sample.of, rows)), [readout], 999)
    assert len(decoder.blocks) == BLOCK + 1
    for index, row in enumerate(rows):
        (turn,) = row.turns
        expected = oracle.block_output(plain, row.tokens, BLOCK)[turn.start : turn.stop].mean(0)
        assert states[index][readout][0] == pytest.approx(expected.numpy(), abs=1e-3)


def trained_logits(model, rows, folder):
    examples = list(map(Example.of, rows))
    require_adaptable(model, OPTIONS)
    with new_adapter(model, OPTIONS) as adapted:
        train(model.decoder, examples, [], ReplayExamples(examples, []), OPTIONS, Path("state"))
        save_adapter(adapted, model, folder)
        sample = sample_logits(model)
        with torch.no_grad():
            logits = model.decoder.next_logits(torch.tensor([rows[0].tokens]), None)
    require_reloads(model, folder, sample)
    return logits


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_scanned_scored_trained_and_reloaded(name, tmp_path):
    family, adapter = FAMILIES[name], tmp_path / "adapter"
    model, plain = open_model(folder := family.save(tmp_path / "model")), family.load(folder)
    rows = model.encode_rows([Conversation.of(*pair) for pair in EXCHANGES], "row")
    handling = Model.of(model).handling
    assert (handling.architecture, handling.hub_kernels) == (family.architecture, False)
    assert f"| {name} | `{family.architecture}` |" in DOCS.read_text()

    assert_scores(model, plain, rows)
    assert_scans(model, plain)
    trained = trained_logits(model, rows, adapter)

    with torch.no_grad():
        tokens = torch.tensor([rows[0].tokens])
        before = plain(tokens).logits[:, -1]
        served = PeftModel.from_pretrained(plain, adapter)(input_ids=tokens).logits[:, -1]
    torch.testing.assert_close(served, trained, atol=1e-4, rtol=1e-4)
    assert (served - before).abs().max() > 0.1
    weights = load_file(adapter / "adapter_model.safetensors")
    assert not [key for key in weights if re.search("vis|projector|router", key)]
    config = json.loads((adapter / "adapter_config.json").read_text())
    lists = [value for value in config.values() if isinstance(value, list)]
    assert lists == list(map(sorted, lists)), "the order of a set depends on PYTHONHASHSEED"
    if handling.lora_pattern:  # what an export gives another trainer
        lora = LoraConfig(target_modules=handling.lora_pattern)
        theirs = get_peft_model(model.architecture.skeleton(), lora).targeted_module_names
        assert {f"base_model.model.{module}.lora_A.weight" for module in theirs} == {
            key for key in weights if "lora_A" in key
        }


def test_a_prompt_ends_where_an_answer_starts_in_training(tmp_path):
    model = open_model(FAMILIES["gpt-oss"].save(tmp_path))
    (row,) = model.encode_rows([Conversation.of("Hello.", "Hi.")], "row")
    assert model.encode_prompts(["Hello."], "prompt", 1) == [row.tokens[: row.turns[0].start]]


@pytest.mark.parametrize(("name", "differs"), [("Gemma 3", False), ("GLM-4.5", True)])
def test_only_a_model_that_is_read_differently_has_a_new_version(name, differs, tmp_path):
    now = Model.of(open_model(FAMILIES[name].save(tmp_path)))
    assert (now.version != now.model_copy(update={"handling": None}).version) == differs


def test_a_copy_without_its_vision_tower_loads_but_not_one_without_a_block(tmp_path):
    def drop(part):
        weights = load_file(path := tmp_path / "model.safetensors")
        save_file({key: w.clone() for key, w in weights.items() if part not in key}, path)
        return open_model(tmp_path).decoder

    FAMILIES["Qwen3.5"].save(tmp_path)
    assert len(drop("visual").blocks) == 4
    with pytest.raises(InputError, match=r"lacks 3 of its weights"):
        drop("layers.1.mlp")


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(target_modules=["q_proj"], use_dora=True, modules_to_save=["lm_head"]),
        LoraConfig(target_modules=["q_proj", "embed_tokens"]),
        LoraConfig(target_modules=["q_proj"], trainable_token_indices=[5, 6]),
        IA3Config(target_modules=["v_proj"], feedforward_modules=[]),
    ],
)
def test_an_adapter_is_repaired_where_the_files_name_weights_otherwise(config, tmp_path):
    family = FAMILIES["Mistral 3"]
    base = family.save(tmp_path / "model")
    adapted = get_peft_model(family.load(base), replace(config, exclude_modules=".*vision.*"))
    for weight in adapted.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    adapted.save_pretrained("tuned")
    for scale in (0, 0.5):
        Blender(find_tuned("tuned"), base).write(scale, Path(f"at-{scale}"))

    put_adapter_on(open_model(base), find_tuned("at-0.5"))
    undone = LoadedAdapter.of(model := open_model(base), Path("at-0"), "undone")
    torch.testing.assert_close(sample_logits(model), undone.base_logits, atol=1e-4, rtol=1e-4)


def test_a_router_is_no_target_and_no_weights_load_to_say_so(tmp_path):
    model = open_model(FAMILIES["Llama 4"].save(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match="has no projection called router"):
        require_adaptable(model, replace(OPTIONS, lora_targets="q_proj,router"))


@pytest.mark.parametrize("name", ["Qwen3.5", "Llama 4"])
def test_an_adapter_of_the_language_model_alone_is_warned_of_and_refused(name, tmp_path, capsys):
    folder = FAMILIES[name].save(tmp_path / "model")
    lora = LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    for network, is_alone in [
        (FAMILIES[name].load(folder), False),
        (AutoModelForCausalLM.from_pretrained(folder, use_kernels=False), True),
    ]:
        adapted = get_peft_model(network, lora)
        warn_of_another_class(Trainer(adapted, TrainingArguments("out", use_cpu=True)))
        assert ("is only the language model" in capsys.readouterr().err) == is_alone
        adapted.save_pretrained(f"alone-{is_alone}")

    require_own_class(find_tuned("alone-False"), open_model(folder))
    with pytest.raises(InputError, match=f"is served as {FAMILIES[name].architecture}, which has"):
        require_own_class(find_tuned("alone-True"), open_model(folder))


def test_a_lost_effect_is_caught_even_if_it_is_as_small_as_rounding(random_model, tmp_path):
    model = ChatModel(find_model(str(random_model)), "cpu", "bfloat16")
    with new_adapter(model, OPTIONS) as adapted:
        save_adapter(adapted, model, tmp_path)  # untrained, so it does nothing
    with pytest.raises(InputError, match="changes nothing"):
        require_reloads(model, tmp_path, 1.01 * sample_logits(model))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda key, weight: {key: weight * 0}, "other logits than at the end of its training"),
        (lambda key, weight: {key.replace("layers", "blocks"): weight}, "fit nothing"),
        (lambda key, weight: {} if "lora_A" in key else {key: weight}, "draw them at random"),
    ],
)
def test_an_adapter_that_is_not_saved_as_trained_is_caught(random_model, tmp_path, damage, reason):
    model, path = open_model(random_model), tmp_path / "adapter_model.safetensors"
    base = sample_logits(model)
    with new_adapter(model, OPTIONS) as adapted:
        for weight in adapted.parameters():
            if weight.requires_grad:
                torch.nn.init.normal_(weight, std=0.05)
        save_adapter(adapted, model, tmp_path)
        trained = sample_logits(model)
    parts = [damage(key, weight.clone()) for key, weight in load_file(path).items()]
    save_file({key: weight for part in parts for key, weight in part.items()}, path)

    with pytest.raises(InputError, match=reason):
        require_reloads(model, tmp_path, trained)
    assert torch.equal(sample_logits(model), base)
