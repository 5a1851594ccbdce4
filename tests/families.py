"""Tiny checkpoints of the families in docs/models.md, in the classes that they are published in."""

import json
from dataclasses import dataclass

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from tests import tiny

SIZES = tiny.SIZES | {"head_dim": 8}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
WINDOW = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2}
UNTIED = {"tie_word_embeddings": False}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
# Each tower is as deep as the language model and larger, so that it can be mistaken for it.
TOWER = {"hidden_size": 32, "intermediate_size": 256, "image_size": 28, "patch_size": 14}
VISION = TOWER | {"num_hidden_layers": tiny.DEPTH, "num_attention_heads": 2}
QWEN_VISION = TOWER | {"depth": tiny.DEPTH, "num_heads": 2, "out_hidden_size": 32}
QWEN_3_VISION = QWEN_VISION | {"num_position_embeddings": 4}
QWEN_3_5 = SIZES | {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "rope_parameters": MROPE | {"partial_rotary_factor": 1.0},
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
MISTRAL_4 = tiny.SIZES | {
    "model_type": "mistral4",
    "num_key_value_heads": 4,
    "n_routed_experts": 4,
    **EXPERTS,
    **{f"{part}_lora_rank": 16 for part in ("q", "kv")},
    **{f"{part}_head_dim": 8 for part in ("qk_rope", "qk_nope", "v")},
}

# Like GLM's, it closes no turn. The model stops by writing the token that opens the next one.
UNCLOSED = (
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>\n{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}(){% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
# Like gpt-oss's, its prompt stops before the channel, and only the last answer ends in <end>.
CHANNELS = (
    "{% for m in messages %}<turn>{{ m.role }}"
    "{% if m.role == 'tool' %} {{ loop.previtem.tool_calls[0].function.name }}{% endif %}"
    "{% if m.role == 'assistant' %}<channel>final{% endif %}<message>{{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}()<call>"
    "{% elif loop.last and m.role == 'assistant' %}<end>{% else %}<pause>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant{% endif %}"
)
TAGS = ["<user>", "<assistant>", "<tool>", "<channel>", "<message>", "<pause>", "<call>"]


@dataclass(frozen=True)
class Family:
    architecture: str
    text: dict
    vision: dict | None = None
    template: str = tiny.TEMPLATE
    is_mxfp4: bool = False

    def save(self, folder):
        words = tokenizer(self.template)
        ids = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 0}
        values = json.loads(json.dumps(self.text | ids))  # a config changes what it is given
        if self.vision:
            tying = {key: values[key] for key in UNTIED.keys() & values.keys()}
            values = {"text_config": values, "vision_config": dict(self.vision), **tying}
        kind = getattr(transformers, self.architecture)
        torch.manual_seed(0)
        kind(AutoConfig.for_model(kind.config_class.model_type, **values)).save_pretrained(folder)
        words.save_pretrained(folder)
        if self.vision:  # as older processors save it
            (folder / "chat_template.jinja").unlink()
            (folder / "chat_template.json").write_text(json.dumps({"chat_template": self.template}))
        if self.is_mxfp4:
            _pack_experts(folder)
        return folder

    def load(self, folder, **options):
        """As a server would: in the checkpoint's own class, with none of the product's code."""
        kind = getattr(transformers, self.architecture)
        return kind.from_pretrained(folder, dtype=torch.float32, use_kernels=False, **options)


FAMILIES = {
    "Llama 3": Family("LlamaForCausalLM", SIZES),
    "Llama 4": Family(
        "Llama4ForConditionalGeneration",
        SIZES | {"intermediate_size_mlp": 48, "num_local_experts": 4, "attention_chunk_size": 16},
        VISION | {f"{p}_dim": 32 for p in ("vision_output", "projector_input", "projector_output")},
    ),
    "Qwen3": Family("Qwen3ForCausalLM", SIZES),
    "Qwen3 MoE": Family("Qwen3MoeForCausalLM", SIZES | EXPERTS | {"num_experts": 4}),
    "Qwen2.5-VL": Family(
        "Qwen2_5_VLForConditionalGeneration", SIZES | {"rope_parameters": MROPE}, QWEN_VISION
    ),
    "Qwen3-VL": Family(
        "Qwen3VLForConditionalGeneration",
        SIZES | {"rope_parameters": MROPE},
        QWEN_3_VISION | {"deepstack_visual_indexes": [1]},
    ),
    "Qwen3.5": Family("Qwen3_5ForConditionalGeneration", QWEN_3_5, QWEN_3_VISION),
    "Qwen3.5 MoE": Family(
        "Qwen3_5MoeForConditionalGeneration",
        QWEN_3_5 | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16},
        QWEN_3_VISION,
    ),
    # With a tied head, a random one only repeats its last token, whatever is scaled.
    "Gemma 3": Family("Gemma3ForConditionalGeneration", SIZES | WINDOW | UNTIED, VISION),
    "Gemma 4": Family(
        "Gemma4ForConditionalGeneration",
        SIZES
        | WINDOW
        | {"num_kv_shared_layers": 2, "global_head_dim": 8}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 1024},
        VISION | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 4},
    ),
    "Mixtral": Family("MixtralForCausalLM", SIZES | {"num_local_experts": 4}),
    "Mistral 3": Family("Mistral3ForConditionalGeneration", SIZES, VISION),
    "Mistral 4": Family("Mistral3ForConditionalGeneration", MISTRAL_4, VISION),
    "Phi-MoE": Family("PhimoeForCausalLM", SIZES | {"num_local_experts": 4}),
    "GLM-4.5": Family(
        "Glm4MoeForCausalLM", SIZES | EXPERTS | {"n_routed_experts": 4}, template=UNCLOSED
    ),
    "gpt-oss": Family(
        "GptOssForCausalLM",
        SIZES | WINDOW | {"intermediate_size": 32, "num_local_experts": 4},
        template=CHANNELS,
        is_mxfp4=True,
    ),
}


def tokenizer(template):
    words = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer().backend_tokenizer,
        bos_token="<start>",
        eos_token="<end>",
        chat_template=template,
    )
    words.add_tokens(TAGS, special_tokens=True)
    return words


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def _pack_experts(folder):
    """Replace the experts' matrices with MXFP4's blocks of 32 four-bit numbers and their scales."""
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        weights[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(shape, 127 - 4, dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})
