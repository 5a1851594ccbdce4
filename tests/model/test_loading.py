import json
import shutil
from itertools import chain

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from larf_dagster.basics.errors import InputError, RowError
from larf_dagster.calibration.results import Model
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.trials import run_trials
from larf_dagster.model.hardware import choose_device, fastest_dtype
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel, loading
from tests import candidates, tiny
from tests.families import edit_config


@pytest.fixture
def folder(random_model, tmp_path):
    return shutil.copytree(random_model, tmp_path / "copy")


def open_model(folder, **options):
    return ChatModel(find_model(str(folder)), "cpu", "float32", **options)


def test_identity_follows_content_and_not_place(folder, random_model):
    def hashes(place):
        files = find_model(str(place))
        return files.weights_hash, files.tokenizer_hash

    weights, tokenizer = hashes(random_model)
    (folder / "README.md").write_text("notes")
    assert hashes(folder) == (weights, tokenizer)

    (folder / "chat_template.jinja").write_text(tiny.TEMPLATE + "!")
    assert hashes(folder)[0] == weights
    assert hashes(folder)[1] != tokenizer

    tiny.save(tiny.network(seed=1), folder)
    assert hashes(folder)[0] != weights


def test_a_named_template_is_part_of_the_tokenizer(folder, random_model):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(tiny.TEMPLATE)
    assert find_model(str(folder)).tokenizer_hash != find_model(str(random_model)).tokenizer_hash


def test_a_model_with_code_is_found_again_without_trusting_it(folder):
    (code := folder / "modeling.py").write_text("")
    files = find_model(str(folder), trust_remote_code=True)
    assert files.find_again(trust_remote_code=False) == files
    code.write_text("# edited")
    assert files.find_again(trust_remote_code=False) is None


def test_an_adapter_beside_the_weights_is_refused(folder):
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="holds an adapter: merge it"):
        find_model(str(folder))


@pytest.mark.parametrize("with_weights", [True, False])
def test_an_adapters_repository_is_known_for_one(folder, tmp_path, monkeypatch, with_weights):
    def download(name, _revision, patterns):
        (snapshot := tmp_path / "cache" / name).mkdir(parents=True, exist_ok=True)
        for path in chain.from_iterable(map((tmp_path / name.partition("/")[2]).glob, patterns)):
            shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr("larf_dagster.model.identity.download", download)
    shutil.copytree(candidates.adapter(folder, "adapter"), folder, dirs_exist_ok=True)

    with pytest.raises(InputError, match=r"^org/adapter holds an adapter.*`larf gate`"):
        find_model("org/adapter", with_weights=with_weights)
    merged = find_model("org/copy", with_weights=with_weights)
    assert not list(merged.folder.glob("adapter*"))


def test_a_kernel_that_cannot_be_fetched_is_not_blamed_on_remote_code():
    fault = ValueError("Cannot verify the publisher. Set trust_remote_code=True to skip this check")
    with pytest.raises(InputError, match=r"^Cannot load m: Cannot verify"), loading("m"):
        raise fault


def test_a_config_cannot_ask_for_a_kernel_from_the_hub(folder):
    edit_config(folder, attn_implementation="org/attention", experts_implementation="sonicmoe")
    network = open_model(folder).decoder.network
    assert (network.use_kernels, network.config._attn_implementation) == (False, "sdpa")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "vit"}, "no class that continues text"),
        ({"model_type": "qwen2_5_omni"}, "no class that continues text"),
        ({"model_type": "mllama"}, "run only on images"),
        ({"quantization_config": {"quant_method": "modelopt"}}, "modelopt, which .* cannot read"),
        ({"quantization_config": {"quant_method": "eetq"}}, "unrecorded kernels from the Hub"),
    ],
)
def test_what_will_not_load_is_refused_by_its_config_alone(folder, config, reason):
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"} | config))
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=reason):
        ChatModel(find_model(str(folder), with_weights=False), "cpu", "float32").encoder()


@pytest.mark.parametrize(
    ("quantization", "reason"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "on a CPU with bfloat16"),
        ({"quant_method": "auto-round"}, "passes no gradients"),
    ],
)
def test_weights_without_true_gradients_are_refused(folder, monkeypatch, quantization, reason):
    monkeypatch.setattr("larf_dagster.model.hardware.fastest_dtype", lambda _: "bfloat16")
    edit_config(folder, quantization_config=quantization)
    with pytest.raises(InputError, match=reason):
        open_model(folder).require_gradients()


@torch.no_grad()
def test_fp8_weights_are_dequantized_on_any_device(folder, monkeypatch):
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[f"{name}_scale_inv"] = torch.full([n // 16 for n in weights[name].shape], 0.5)
        weights[name] = (2 * weights[name]).to(torch.float8_e4m3fn)
    save_file(weights, folder / "model.safetensors")
    edit_config(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    # On such a GPU, transformers would keep them, and compute with a kernel from the Hub.
    fp8 = "transformers.quantizers.quantizer_finegrained_fp8"
    monkeypatch.setattr(f"{fp8}.is_torch_xpu_available", lambda: True)

    model, name = open_model(folder), "model.layers.1.mlp.up_proj.weight"

    assert not model.is_quantized
    assert torch.equal(model.decoder.network.get_parameter(name), weights[name].float() / 2)


def test_a_model_that_ties_its_blocks_is_loaded_whole():
    kinds = {"layers_block_type": ["mamba", "hybrid"] * 2, "use_mamba_kernels": False}
    sizes = tiny.SIZES | {"n_mamba_heads": 2, "vocab_size": len(tiny.tokenizer())}
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model("zamba2", **sizes, **kinds))
    assert len(open_model(tiny.save(network, "zamba")).readers(2)[0].blocks) == tiny.DEPTH


def test_the_start_token_is_written_once(folder):
    (row,) = open_model(folder).encode_rows([Conversation.of("Hi", "Hello")], "reference")
    assert row.tokens.count(tiny.tokenizer().bos_token_id) == 1


def test_a_template_that_writes_the_date_always_writes_the_same_one(folder):
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y') }}")
    assert open_model(folder).renderer.render(Conversation.of("a", "b")) == "01 Jan 2025"


def test_a_templates_complaint_is_not_quoted(folder):
    (folder / "chat_template.jinja").write_text("{{ raise_exception(messages[0].content) }}")
    with pytest.raises(
        RowError, match=r"^the model's chat template rejects .*\(user, assistant\)$"
    ):
        open_model(folder).renderer.render(Conversation.of("secret", "b"))


def test_remote_code_runs_only_when_asked(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    marker = tmp_path / "ran"
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(marker)!r}, 'w').close()\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_config(folder, model_type="own", auto_map=classes)

    assert find_model(str(folder)) != find_model(str(folder), trust_remote_code=True)
    with pytest.raises(InputError, match="--trust-remote-code"):
        _ = open_model(folder).depth
    assert not marker.exists()
    trusted = open_model(folder, trust_remote_code=True)
    assert Model.of(trusted).handling.architecture == "OwnModel"
    assert type(trusted.decoder.network).__name__ == "OwnModel"
    assert marker.exists()


def test_a_quantized_model_is_not_scanned(folder):
    edit_config(folder, quantization_config={"quant_method": "gptq", "bits": 4})
    model = open_model(folder)
    with pytest.raises(InputError, match=r"is quantized.*--layer"):
        next(run_trials(model, ["a"], [], 1))


def drop_the_vocabulary(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')


def wrap_the_template_badly(folder):
    (folder / "chat_template.jinja").rename(folder / "chat_template.json")


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file({name: weight.clone() for name, weight in weights.items()}, folder / "other")
    (folder / "other").replace(folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "chat_template.jinja").unlink(), "has no chat template"),
        (lambda folder: (folder / "model.safetensors").unlink(), "not a transformers model"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "Cannot load"),
        (lambda folder: (folder / "config.json").write_text("{"), "Cannot load"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "t5"}'), "encoder"),
        (lambda folder: edit_config(folder, model_type="unheard_of"), "Cannot load"),
        (lambda folder: edit_config(folder, intermediate_size=50), "lacks 12 of its weights"),
        (lambda folder: edit_config(folder, max_position_embeddings=8), "the limit is 8"),
        (lambda folder: edit_config(folder, hidden_size="wide"), "Cannot load"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "Cannot load"),
        (lambda folder: (folder / "chat_template.jinja").write_text("{% if"), "template is broken"),
        (lambda folder: (folder / "chat_template.jinja").write_text("{{ 1 + 'a' }}"), "rejects"),
        (drop_the_vocabulary, "lacks its vocabulary"),
        (wrap_the_template_badly, "chat_template.json is not a JSON object"),
        (drop_a_weight, "lacks 1 of its weights"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_an_unusable_model_says_why(folder, damage, message):
    def use():
        model = open_model(folder)
        return (
            model.depth,
            model.encode_rows([Conversation.of("a", "b")], "reference"),
            model.decoder,
        )

    damage(folder)
    with pytest.raises(InputError, match=message):
        use()


@pytest.mark.parametrize(
    ("features", "dtype"),
    [
        ({"avx2": True}, "float32"),
        ({"avx512_bf16": True}, "bfloat16"),
        ({"amx_bf16": True}, "bfloat16"),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, features, dtype):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: features)
    assert fastest_dtype("cpu") == dtype


def test_an_accelerator_is_preferred_and_a_missing_one_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.mps.is_available", lambda: True)
    assert (choose_device(), choose_device("cpu")) == ("mps", "cpu")
    with pytest.raises(InputError, match="cuda is not available"):
        choose_device("cuda")


def test_truncation_that_was_saved_with_the_tokenizer_cuts_nothing(folder):
    text = "One row, and a long one. " * 9
    expected = open_model(folder).renderer.encode([text])
    saved = json.loads((folder / "tokenizer.json").read_text())
    saved["truncation"] = {"max_length": 20, "strategy": "LongestFirst", "stride": 0}
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    assert open_model(folder).renderer.encode([text]) == expected
    assert len(expected[0]) > 20
