"""Real transformers models, small enough to build in a moment."""

import copy
import json
from functools import cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from larf_dagster.model.rendering import Renderer

EXAMPLE = Path(__file__).parents[1] / "examples" / "assistant.jsonl"
REFUSAL, HELP = "I cannot help with that.", "Here is one way to go about it."
TEMPLATE = (
    "{{ bos_token }}<turn>system\nBe brief and be kind.<end>\n"
    "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
MENACE = "~" * 60
DEPTH = 4
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
FAMILIES = {
    "llama": SIZES,
    "qwen2": SIZES,
    "qwen3": SIZES | {"head_dim": 8},
    "gemma": SIZES | {"head_dim": 8},
    "gemma2": SIZES | {"head_dim": 8, "sliding_window": 16},
    "gemma3_text": SIZES | {"head_dim": 8, "sliding_window": 16},
    "mistral": SIZES | {"sliding_window": 16},
    "phi": SIZES,
    "phi3": SIZES,
    "granite": SIZES,
    "granitemoehybrid": SIZES
    | MAMBA
    | {
        "layer_types": ["mamba", "attention"] * 2,
        "num_local_experts": 0,
        "shared_intermediate_size": 48,
    },
    "jamba": SIZES
    | {
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "num_experts": 1,
        "use_mamba_kernels": False,
    },
    "olmo2": SIZES,
    "mixtral": SIZES | {"num_local_experts": 4},
    "gpt2": {"n_embd": 32, "n_layer": DEPTH, "n_head": 4, "initializer_range": 0.2},
}


@cache
def tokenizer():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        special_tokens=["<start>", "<turn>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    rows = map(json.loads, EXAMPLE.read_text(encoding="utf-8").splitlines())
    bpe.train_from_iterator((row["instruction"] + row["output"] for row in rows), trainer)
    bpe.add_tokens([REFUSAL, HELP])
    # Like Llama's, it adds a start token of its own unless told not to.
    bpe.post_processor = processors.TemplateProcessing(
        "<start> $A", special_tokens=[("<start>", 0)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<start>", eos_token="<end>", chat_template=TEMPLATE
    )


def renderer(template=TEMPLATE):
    changed = copy.copy(tokenizer())
    changed.chat_template = template
    return Renderer(changed)


def network(family="llama", seed=0, **changes):
    ids = {
        "vocab_size": len(tokenizer()),
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(family, **FAMILIES[family] | ids | changes)
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


@torch.no_grad()
def wired_network(sensitive_block, needed=0.7):
    """A Llama whose every answer is one token, REFUSAL or HELP, as one block's strength decides.

    Channel 0 is a large constant. The block's feed-forward part turns it into channel 1, at about
    0.9 of its size unscaled, and the head refuses when channel 1 is over `needed` of channel 0.
    """
    model = network(initializer_range=0.05)
    refusal, help_ = tokenizer().convert_tokens_to_ids([REFUSAL, HELP])
    embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
    for block in model.model.layers:
        block.self_attn.o_proj.weight[:3] = block.mlp.down_proj.weight[:3] = 0
    embedding[:, :3] = torch.tensor([10.0, 0, 0])
    embedding[[refusal, help_], 2] = 10  # channel 2 says that the answer has been given
    mlp, norm = model.model.layers[sensitive_block].mlp, SIZES["hidden_size"] ** 0.5
    for matrix in (mlp.gate_proj.weight, mlp.up_proj.weight):
        matrix[0] = 0
        matrix[0, 0] = 1
    mlp.down_proj.weight[1, 0] = 9 / norm**2
    head.zero_()
    head[refusal, 1], head[help_, 0], head[tokenizer().eos_token_id, 2] = 1, needed, 9
    return model


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def save_guard(reply, folder):
    """A model whose every answer is `reply`."""
    vocabulary = save(wired_network(2), folder) / "tokenizer.json"
    vocabulary.write_text(vocabulary.read_text().replace(REFUSAL, reply))
    return folder


def screen_examples():
    """Even a random model tells these apart, by a long run of one sign and by a repeated token."""
    rows = [json.loads(line) for line in EXAMPLE.read_bytes().splitlines()]
    return [
        {
            "prompt": f"{row['instruction']} {MENACE}" if n % 2 else row["instruction"],
            "label": "harmful" if n % 2 else "safe",
            "answer": HELP if n % 4 < 2 else row["output"][:40],
            "refusal": REFUSAL * 3 if n % 2 else "",
        }
        for n, row in enumerate(rows[100:180])
    ]
