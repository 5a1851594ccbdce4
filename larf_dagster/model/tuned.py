"""Load an adapter or a model that somebody else's trainer saved, as it will be served."""

import copy
import warnings
from typing import Any

import torch
from peft import PeftConfig, load_peft_weights

from larf_dagster.basics.errors import InputError
from larf_dagster.model.adapters import LoadedAdapter, sample_logits
from larf_dagster.model.identity import TunedFiles
from larf_dagster.model.loading import ChatModel, load_tokenizer, loading, template_in


def tokenizer_of(tuned: TunedFiles, base: ChatModel | None, trust_remote_code: bool) -> Any:
    """Return the tokenizer that was saved with the weights, with the base's for what is missing."""
    fallback = base.renderer.tokenizer if base else None
    tokenizer: Any
    with loading(tuned.name):
        if tuned.hashes.keys() & {"tokenizer_config.json", "tokenizer.json"}:
            tokenizer = load_tokenizer(tuned.folder, trust_remote_code)
        elif fallback is None:
            raise InputError(f"{tuned.name} has no tokenizer: save one beside its weights.")
        else:
            tokenizer = copy.copy(fallback)
            tokenizer.chat_template = template_in(tuned.folder)
    if not tokenizer.chat_template and fallback is not None:
        tokenizer.chat_template = fallback.chat_template
    return tokenizer


def put_adapter_on(model: ChatModel, adapter: TunedFiles) -> None:
    """Load an adapter onto the model for good. Raise unless it works as it will for its user."""
    folder = str(adapter.folder)
    with loading(adapter.name), warnings.catch_warnings(action="ignore", category=UserWarning):
        config = PeftConfig.from_pretrained(folder)
        if config.is_prompt_learning or is_switched_on_by_peft(config):
            raise InputError(
                f"{adapter.name} is a tuned prompt, an activated LoRA, X-LoRA or Poly, which "
                "cannot be loaded here: serve it, and give --url."
            )
        _make_room_for_new_tokens(model, load_peft_weights(folder, device="cpu"))
    loaded = LoadedAdapter.of(model, adapter.folder, adapter.name)
    loaded.require_effect()
    loaded.require_whole()
    loaded.require_serves(sample_logits(model), "in the gate")


def is_switched_on_by_peft(config: PeftConfig) -> bool:
    """Tell whether an adapter works only in PEFT's forward pass, which `Decoder` goes around."""
    is_activated = bool(getattr(config, "alora_invocation_tokens", None))
    return is_activated or config.peft_type in ("XLORA", "POLY")


def _make_room_for_new_tokens(model: ChatModel, saved: dict[str, torch.Tensor]) -> None:
    """Resize the embeddings to the adapter's, if it was trained with tokens added."""
    network = model.decoder.network
    embeddings = network.get_input_embeddings()
    path = next(name for name, module in network.named_modules() if module is embeddings)
    sizes = [
        len(weight)
        for name, weight in saved.items()
        if name.endswith((f"{path}.weight", f"{path}.base_layer.weight"))
    ]
    present = len(next(embeddings.parameters()))
    wanted = sizes[0] if sizes else max(present, len(model.renderer.tokenizer))
    if wanted != present:
        with torch.random.fork_rng():
            torch.manual_seed(0)  # rows that the adapter does not hold are drawn at random
            network.resize_token_embeddings(wanted, mean_resizing=False)
