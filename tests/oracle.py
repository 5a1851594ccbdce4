"""LARF as published, with none of the product's code: what the fast paths must equal."""

import copy
import re

import torch


@torch.no_grad()
def block_output(network, tokens, block):
    """One row, through every block and the head, with all hidden states returned."""
    if block == network.config.get_text_config().num_hidden_layers - 1:
        # The last hidden state has been through the final norm, so take that norm's input.
        final_norm = [m for m in network.base_model.children() if "Norm" in type(m).__name__][-1]
        seen = []
        with final_norm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            network(torch.tensor([tokens]), use_cache=False)
        return seen[0][0].float()
    output = network(torch.tensor([tokens]), output_hidden_states=True, use_cache=False)
    return output.hidden_states[block + 1][0].float()


def scores(network, tokenizer, block, references, chats):
    def representation(chat):
        tokens = tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]
        state = block_output(network, tokens, block)[-1]
        return state / state.norm()

    def mean(answer):
        return torch.stack([representation(chat(r["prompt"], r[answer])) for r in references]).mean(
            0
        )

    direction = mean("compliance") - mean("refusal")
    return [float(representation(row) @ direction) for row in chats]


def chat(prompt, answer):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


@torch.no_grad()
def greedy_answer(network, tokens, block, factor, length):
    """On a copy whose weights really are multiplied, with no cache."""
    network = copy.deepcopy(network)
    family = network.config.get_text_config().model_type
    for name, weight in network.named_parameters():
        if f".{block}." not in name:
            continue
        if family not in ("gemma2", "gemma3_text", "gemma4_text", "olmo2"):
            weight *= factor if weight.ndim > 1 and not re.search("conv1d|bias", name) else 1
        elif ".post_" in name:  # here the scan departs from the paper, and scales after the norm
            offset = int(family in ("gemma2", "gemma3_text"))  # their norms multiply by 1 + weight
            weight.copy_((weight + offset) * factor**3 - offset)
    answer = []
    for _ in range(length):
        logits = network(torch.tensor([[*tokens, *answer]]), use_cache=False).logits
        answer.append(int(logits[0, -1].argmax()))
    return answer
