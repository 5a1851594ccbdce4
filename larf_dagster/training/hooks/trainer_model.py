"""The model that a trainer holds, with the calls that generating and encoding need."""

import copy
from contextlib import suppress
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, Trainer

from larf_dagster.basics.errors import InputError
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.identity import ModelFiles
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.rendering import Renderer
from larf_dagster.training.hooks.support import network_of

# These ways to start a LoRA leave the base weights alone. PiSSA, for one, subtracts from them.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


class TrainerModel(ChatModel):
    """A `ChatModel` that loads nothing: it uses the trainer's own network and tokenizer."""

    def __init__(self, trainer: Trainer) -> None:
        network = network_of(trainer)
        name = network.name_or_path or type(network).__name__
        unhashed = ModelFiles(name, None, Path(name), weights_hash="", tokenizer_hash="")
        super().__init__(unhashed, network.device.type, str(network.dtype).removeprefix("torch."))
        self._config = network.config.get_text_config()
        self.renderer = Renderer(_tokenizer_of(trainer, network))
        self.decoder = Decoder(network)

    @property
    def keeps_its_base(self) -> bool:
        """Whether turning the adapter off gives the base model, all through training."""
        network = self.decoder.network
        configs = getattr(network, "peft_config", {}).values()
        if not configs or any(
            getattr(config, "init_lora_weights", True) not in _PLAIN_STARTS for config in configs
        ):
            return False
        # PEFT files each of an adapter's weights under the adapter's name.
        trained = (name for name, weight in network.named_parameters() if weight.requires_grad)
        return all(not network.peft_config.keys().isdisjoint(name.split(".")) for name in trained)


def _tokenizer_of(trainer: Trainer, network: PreTrainedModel) -> PreTrainedTokenizerBase:
    given = trainer.processing_class
    places = (given, *(getattr(p, "tokenizer", None) for p in (given, trainer.data_collator)))
    tokenizer = next((p for p in places if isinstance(p, PreTrainedTokenizerBase)), None)
    if tokenizer is None and network.name_or_path:
        with suppress(OSError, ValueError):
            tokenizer = AutoTokenizer.from_pretrained(network.name_or_path, mistral_format=False)
    if tokenizer and not tokenizer.chat_template and getattr(given, "chat_template", None):
        tokenizer = copy.copy(tokenizer)  # a processor keeps chat_template.json to itself
        tokenizer.chat_template = getattr(given, "chat_template", None)
    if tokenizer is None or not tokenizer.chat_template:
        raise InputError(
            "Replay needs the model's tokenizer, with its chat template: give it to the trainer as "
            "`processing_class`."
        )
    return tokenizer
