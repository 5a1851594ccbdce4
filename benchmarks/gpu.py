"""Time scoring on a model of Llama 3 8B's shape, with random weights, and compare its states.

    PYTHONPATH=. python benchmarks/gpu.py [--rows 2000] [--layer 13] [--dtype float32]

It needs only torch and transformers, and downloads nothing. The rows are random tokens, of about
Dolly's lengths, after a preamble that they share.
"""

import argparse
import random

import torch
from timing import compare
from transformers import AutoModelForCausalLM, LlamaConfig

from larf_dagster.model.decoder import Decoder
from larf_dagster.model.hardware import choose_device, fastest_dtype


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--layer", type=int, default=13)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    parser.add_argument("--shrink", type=int, default=1, help="Divide its widths by this.")
    options = parser.parse_args()

    config = LlamaConfig(
        vocab_size=128256 // options.shrink,
        hidden_size=4096 // options.shrink,
        intermediate_size=14336 // options.shrink,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    torch.manual_seed(0)
    with torch.device(device := choose_device()):
        dtype = getattr(torch, options.dtype or fastest_dtype(device))
        network = AutoModelForCausalLM.from_config(config, dtype=dtype)
    print(f"{network.num_parameters() / 1e9:.2f} billion weights")

    rng, vocabulary = random.Random(0), range(config.vocab_size)
    lengths = [min(4000, 10 + round(rng.lognormvariate(4.6, 1))) for _ in range(options.rows)]
    preamble = rng.choices(vocabulary, k=30)
    rows = [preamble + rng.choices(vocabulary, k=length) for length in lengths]
    compare(Decoder(network), rows, options.layer)
    if device == "cuda":
        peak = torch.cuda.max_memory_allocated() / 1e9
        print(f"{torch.cuda.get_device_name()}: at most {peak:.1f} GB in use")


if __name__ == "__main__":
    main()
