"""Find a model's decoder blocks and their weight matrices by shape, whatever they are called."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from larf_dagster.basics.errors import InputError


def language_model(network: PreTrainedModel) -> nn.Module:
    """Return the network without its towers for images and sound, if it has any."""
    has_towers = network.config.get_text_config() is not network.config
    return network.get_decoder() if has_towers else network


def find_blocks(network: PreTrainedModel, depth: int | None = None) -> list[nn.Module]:
    """Find the list with one module per hidden layer. Of several, take the largest."""
    depth = depth or network.config.get_text_config().num_hidden_layers
    stacks = [
        module
        for module in language_model(network).modules()
        if isinstance(module, nn.ModuleList) and len(module) == depth
    ]
    if not stacks:
        raise InputError(f"{type(network).__name__} has no stack of {depth} decoder blocks.")
    return list(max(stacks, key=lambda stack: sum(p.numel() for p in stack.parameters())))


def weight_matrices(block: nn.Module) -> list[nn.Parameter]:
    """Return a block's attention and feed-forward matrices, including those of experts."""
    return [
        parameter
        for module in block.modules()
        # Per-head norms and convolution kernels have two or more dimensions, too.
        if "Norm" not in type(module).__name__ and not isinstance(module, nn.Conv1d)
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.ndim >= 2 and "bias" not in name
    ]


def projections(block: nn.Module) -> list[nn.Module]:
    return [module for module in block.modules() if isinstance(module, nn.Linear | Conv1D)]


def is_dense(block: nn.Module) -> bool:
    """Whether every matrix is a plain projection that is called on all rows, in batch order.

    Experts see only the tokens routed to them, and state-space kernels bypass their modules.
    """
    return len(projections(block)) == len(weight_matrices(block)) and not any(
        isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Conv1d) for module in block.modules()
    )


def position_wise_parts(block: nn.Module) -> list[nn.Module]:
    """Return the parts whose output at one position affects no other position of the block."""
    kinds = {child: type(child).__name__ for child in block.children()}
    if any("Conv" in kind for kind in kinds.values()):  # it may come after the feed-forward part
        return []
    parts = [child for child, kind in kinds.items() if kind.endswith("MLP")]
    if is_dense(block):  # a convolution could carry a query to its neighbours
        names = ("self_attn.q_proj", "self_attn.o_proj")
        parts += [module for name, module in block.named_modules() if name in names]
    return parts


@contextmanager
def finding_output_norms(block: nn.Module) -> Iterator[list[nn.Module]]:
    """While the block runs, collect the norms that are given a sublayer's very output.

    Names do not tell: Llama's `post_attention_layernorm` reads the stream, and OLMo 2's does not.
    """
    found: list[nn.Module] = []
    outputs: list[object] = []

    def watch(part: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        if "Norm" not in type(part).__name__:
            if weight_matrices(part):
                outputs.append(output[0] if isinstance(output, tuple) else output)
        elif inputs and any(inputs[0] is earlier for earlier in outputs):
            found.append(part)

    with ExitStack() as stack:
        for part in block.children():
            stack.enter_context(part.register_forward_hook(watch))
        yield found
