"""Time scoring against llama.cpp's prompt processing, on the same blocks at the same precision.

    python benchmarks/llama_cpp.py [--llama-bench PATH] [--layer 13] [--dtype float32]

It needs llama.cpp and its Python package, `gguf`. llama.cpp gets random weights of the model's
shape, cut after the same block. Both get random tokens, so no preamble is shared.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import gguf
import torch
from timing import shipped, timed
from transformers import PreTrainedConfig

from larf_dagster.model.hardware import fastest_dtype
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.fields import DEFAULT_MODEL

LENGTHS, TOKENS_A_ROUND, ROUNDS = (128, 512), 1536, 3
VOCABULARY = 256  # so small that the head, which scoring skips, costs nothing


def write_llama(path: Path, config: PreTrainedConfig, depth: int, dtype: str) -> None:
    width, inner = config.hidden_size, config.intermediate_size
    keys = width // config.num_attention_heads * config.num_key_value_heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(depth)
    writer.add_context_length(max(LENGTHS))
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")

    block = {
        **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
        **dict.fromkeys(("attn_q", "attn_output"), (width, width)),
        **dict.fromkeys(("attn_k", "attn_v"), (keys, width)),
        **dict.fromkeys(("ffn_gate", "ffn_up"), (inner, width)),
        "ffn_down": (width, inner),
    }
    shapes = {f"blk.{n}.{name}": shape for n in range(depth) for name, shape in block.items()}
    shapes |= {"token_embd": (VOCABULARY, width), "output_norm": (width,)}
    types = gguf.GGMLQuantizationType
    for name, shape in shapes.items():
        kind = types.BF16 if dtype == "bfloat16" and len(shape) == 2 else types.F32
        weights = gguf.quantize(0.02 * torch.randn(shape).numpy(), kind)
        writer.add_tensor(f"{name}.weight", weights, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_rate(program: str, model: Path, length: int) -> float:
    """Return the tokens a second, with the faster of its two kinds of attention."""
    options = f"-p {length} -n 0 -r {TOKENS_A_ROUND // length} -fa 0,1 -o json"
    command = [program, "-m", str(model), "-t", str(torch.get_num_threads()), *options.split()]
    results = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return max(result["avg_ts"] for result in results)


def our_rate(model: ChatModel, layer: int, length: int) -> float:
    rows = torch.randint(VOCABULARY, (TOKENS_A_ROUND // length, length)).tolist()
    return TOKENS_A_ROUND / timed(lambda: list(shipped(model.decoder, rows, layer)))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--layer", type=int, default=13)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default=fastest_dtype("cpu"))
    options = parser.parse_args()

    model = ChatModel(find_model(DEFAULT_MODEL), "cpu", options.dtype)
    our_rate(model, options.layer, min(LENGTHS))  # to warm up
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.gguf")
        write_llama(file, model.decoder.network.config, options.layer + 1, options.dtype)
        for length in LENGTHS:
            # The two alternate, so that a machine's slow spells affect both.
            rounds = [
                (
                    our_rate(model, options.layer, length),
                    llama_rate(options.llama_bench, file, length),
                )
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(median, zip(*rounds, strict=True))
            print(
                f"rows of {length} tokens: {ours:,.0f} tokens/s, and llama.cpp {theirs:,.0f}: "
                f"{ours / theirs:.2f} times as fast"
            )


if __name__ == "__main__":
    main()
