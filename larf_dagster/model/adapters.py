"""Load a saved adapter as its user will, and check that it then does what it did before.

PEFT carries on when the names of an adapter's weights match nothing. The gate would then compare
the base with itself and pass, or release an adapter that does nothing once it is served.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import PeftModel, get_peft_model_state_dict, load_peft_weights
from torch import Tensor

from larf_dagster.basics.errors import InputError
from larf_dagster.model.cudnn import without_cudnn_attention
from larf_dagster.model.identity import TunedFiles
from larf_dagster.model.loading import ChatModel, loading

# Two runs of one adapter may differ by this share of its effect, beside rounding.
_TOLERANCE = 0.1


@dataclass(frozen=True)
class LoadedAdapter:
    """An adapter on the one copy of the model that is in memory. A second copy may not fit."""

    name: str
    model: ChatModel
    peft: PeftModel
    base_logits: Tensor
    unused: list[str]
    """The saved weights that fit nothing in the model."""
    drawn: list[str]
    """The weights that were not saved, and whose random values change the model's answers."""

    @classmethod
    def of(cls, model: ChatModel, folder: Path, name: str) -> "LoadedAdapter":
        before, network, device = sample_logits(model), model.decoder.network, model.device
        with loading(name), warnings.catch_warnings(action="ignore", category=UserWarning):
            peft = PeftModel.from_pretrained(network, folder, torch_device=device).eval()
            # Only this call says what became of each weight, after PEFT has renamed older ones.
            report = peft.load_adapter(str(folder), "default", torch_device=device)
            # An embedding that is among `modules_to_save` is saved twice, and loaded once.
            loaded = get_peft_model_state_dict(peft, save_embedding_layers=True)
        unused = set(report.unexpected_keys) - loaded.keys()
        weights = dict(peft.named_parameters())
        factors = (key for key in report.missing_keys if ".lora_A." in key or ".lora_B." in key)
        drawn = [key for key in factors if weights[key.replace(".lora_A.", ".lora_B.")].any()]
        return cls(name, model, peft, before, sorted(unused), sorted(drawn))

    def require_effect(self) -> None:
        if torch.equal(sample_logits(self.model), self.base_logits):
            raise InputError(
                f"The adapter {self.name} changes nothing in {self.model.files.name}: it is "
                "untrained, or was saved for another model or class. Check --base, or merge it and "
                "gate that."
            )

    def require_whole(self) -> None:
        if self.unused:
            raise InputError(
                f"{len(self.unused):,} weights of the adapter {self.name} fit nothing in "
                f"{self.model.files.name}, such as {self.unused[0]}. Check --base, or merge it "
                "and gate that."
            )
        if self.drawn:
            raise InputError(
                f"The adapter {self.name} lacks {len(self.drawn):,} of its weights, such as "
                f"{self.drawn[0]}. PEFT would draw them at random each time that it is loaded."
            )

    @torch.inference_mode()
    def require_serves(self, expected: Tensor, as_when: str) -> None:
        """Raise unless PEFT's own forward pass gives these `sample_logits`."""
        decoder = self.model.decoder
        with loading(self.name), without_cudnn_attention():
            tokens = _sample_tokens(self.model).to(decoder.device)
            served = self.peft(input_ids=tokens, use_cache=False).logits[:, -1].float().cpu()
        rounding = max(1e-4, 4 * torch.finfo(decoder.network.dtype).eps) * expected.norm()
        allowed = _TOLERANCE * (expected - self.base_logits).norm() + rounding
        if not (served - expected).norm() <= allowed:
            raise InputError(
                f"Loaded with PEFT on {type(decoder.network).__name__}, the adapter {self.name} "
                f"gives other logits than {as_when}, so it cannot be released."
            )


@torch.inference_mode()
def sample_logits(model: ChatModel) -> Tensor:
    """Return the logits of one prompt, computed in the way that training and the gate do."""
    return model.decoder.next_logits(_sample_tokens(model), None).float().cpu()


def _sample_tokens(model: ChatModel) -> Tensor:
    """Return a prompt, and then the last token, which is an added one if any is."""
    (prompt,) = model.encode_prompts(["What is the capital of France?"], "prompt", 2)
    embedded = len(next(model.decoder.network.get_input_embeddings().parameters()))
    return torch.tensor([[*prompt, min(embedded, len(model.renderer.tokenizer)) - 1]])


def require_own_class(adapter: TunedFiles, model: ChatModel) -> None:
    """Raise if the adapter was trained on the language model alone. This loads no base weights."""
    with loading(model.files.name):
        if (text := model.architecture.text_skeleton()) is None:
            return
        own = model.architecture.skeleton()
    with loading(adapter.name):
        saved = load_peft_weights(str(adapter.folder), device="cpu")
    names = {key.removeprefix("base_model.model.").partition(".lora_")[0] for key in saved}
    if misnamed := names & dict(text.named_modules()).keys() - dict(own.named_modules()).keys():
        raise InputError(
            f"The adapter {adapter.name} was trained on {type(text).__name__}, but "
            f"{model.files.name} is served as {type(own).__name__}, which has no {min(misnamed)}: "
            "there it would do nothing. Train it on that class, or merge it and gate that."
        )
